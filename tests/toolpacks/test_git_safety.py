import pytest

from tests.support import error, write_config
from tests.toolpacks.rooted import commit, contents, fill, git, isolate_git, posix_only, rooted
from toolpacks.git import pack

DENIED = "PERMISSION_DENIED"
HOOKS = [
    *("pre-commit", "prepare-commit-msg", "commit-msg", "reference-transaction", "post-commit"),
    *("post-checkout", "post-index-change", "pre-auto-gc"),
]


@pytest.fixture
def repo(tmp_path, monkeypatch):
    isolate_git(monkeypatch)
    commit(tmp_path / "repo", "Start", {"a.txt": "one\n", "docs/b.md": "two\n"})
    return tmp_path / "repo"


@pytest.fixture
def tripwire(tmp_path):
    """A program that leaves a file named `ran` beside itself."""
    program = tmp_path / "tripwire"
    program.write_text(f'#!/bin/sh\necho "$0 $*" >> {tmp_path}/ran\n')
    program.chmod(0o755)
    return program


def install(folder, hooks, tripwire):
    folder.mkdir(exist_ok=True)
    for hook in hooks:
        (folder / hook).symlink_to(tripwire)


async def use_every_tool(tools):
    calls = [
        ("status", {}),
        ("diff", {}),
        ("diff", {"revision": "HEAD"}),
        ("log", {"changed_text": "one"}),
        ("show_commit", {}),
        ("show_file", {"path": "a.txt"}),
        ("blame", {"path": "a.txt"}),
        ("list_branches", {}),
        ("create_branch", {"name": "before"}),
        ("stage", {"paths": ["docs"]}),
        ("unstage", {"paths": ["."]}),
        ("stage", {"paths": ["docs"]}),
        ("commit", {"message": "Change", "skip_hooks": True}),
        ("switch_branch", {"name": "before"}),
    ]
    assert {tool for tool, _ in calls} == pack.declarations.keys()
    for tool, arguments in calls:
        await tools.text(tool, **arguments)


@posix_only
async def test_no_program_that_the_repository_names_is_run(repo, tripwire):
    commit(
        repo, "Attributes", {".gitattributes": "a.txt filter=x=y.z diff=x\nc filter=p\n", "c": ""}
    )
    header, _, message = git(repo, "cat-file", "commit", "HEAD").partition("\n\n")
    signature = "gpgsig -----BEGIN PGP SIGNATURE-----\n \n -----END PGP SIGNATURE-----"
    fill(repo.parent, {"signed": f"{header}\n{signature}\n\n{message}\n"})
    git(repo, "update-ref", "HEAD", git(repo, "hash-object", "-w", "-t", "commit", "../signed"))
    install(repo / ".git/hooks", HOOKS, tripwire)
    for key in [
        *("core.fsmonitor", "core.pager", "core.editor", "pager.log", "gpg.program"),
        *("diff.external", "diff.x.command", "diff.x.textconv"),
        *("filter.x=y.z.clean", "filter.x=y.z.smudge", "filter.p.process"),
    ]:
        git(repo, "config", key, tripwire)
    for key in ("commit.gpgSign", "log.showSignature", "commit.verbose", "filter.p.required"):
        git(repo, "config", key, "true")
    git(repo, "config", "alias.switch", f"!{tripwire}")
    fill(repo, {"a.txt": "uno\n", "c": "", "docs/b.md": "dos\n"})
    async with rooted(pack, repo) as tools:
        await use_every_tool(tools)
    assert not tripwire.with_name("ran").exists()
    git(repo, "status", check=False)
    assert tripwire.with_name("ran").exists()


@posix_only
async def test_a_submodule_is_not_entered(repo, tripwire):
    inner = repo / "docs" / "inner"
    commit(inner, "Inner", {"f": "one", ".gitattributes": "f filter=inner diff=inner"})
    modules = '[submodule "inner"]\npath = docs/inner\nurl = ./inner\nignore = none\n'
    commit(repo, "Add a submodule", {".gitmodules": modules, "docs/b.md": "zwei\n"})
    commit(inner, "Move on", {"f": "two"})
    git(repo, "submodule", "init")
    for key in ("filter.inner.clean", "filter.inner.smudge", "diff.inner.textconv"):
        git(inner, "config", key, tripwire)
    git(repo, "config", "diff.submodule", "diff")
    git(repo, "config", "submodule.recurse", "true")
    fill(repo, {"docs/inner/f": "six", "docs/b.md": "dos\n"})
    async with rooted(pack, repo) as tools:
        await use_every_tool(tools)
    assert not tripwire.with_name("ran").exists()
    git(repo, "status")
    assert tripwire.with_name("ran").exists()


@posix_only
async def test_a_missing_object_is_not_fetched(repo, tripwire):
    blob = git(repo, "rev-parse", "HEAD:a.txt")
    (repo / ".git/objects" / blob[:2] / blob[2:]).unlink()
    git(repo, "config", "remote.origin.url", f"ext::{tripwire}")
    git(repo, "config", "remote.origin.promisor", "true")
    git(repo, "config", "protocol.ext.allow", "always")
    async with rooted(pack, repo) as tools:
        assert await tools.code("show_commit") == "GIT_FAILED"
    assert not tripwire.with_name("ran").exists()


@posix_only
@pytest.mark.parametrize("folder", [".git/hooks", ".husky"])
async def test_a_commit_that_would_skip_a_hook_says_so(repo, tripwire, folder):
    git(fill(repo, {"a.txt": "uno\n"}), "add", ".")
    install(repo / folder, ["pre-commit"], tripwire)
    if folder == ".husky":
        git(repo, "config", "core.hooksPath", folder)
    git(repo, "config", "commit.gpgSign", "true")
    async with rooted(pack, repo) as tools:
        refusal = error(await tools.result("commit", message="Change"))
        assert git(repo, "rev-list", "--count", "HEAD") == "1"
        done = await tools.json("commit", message="Change", skip_hooks=True)
    assert refusal["code"] == "WOULD_SKIP_HOOKS"
    assert refusal["details"]["skipped"] == done["skipped"] == ["pre-commit hook", "signature"]


async def test_a_file_that_needs_a_filter_is_neither_staged_nor_checked_out(repo):
    git(repo, "switch", "--create", "media")
    commit(repo, "Media", {".gitattributes": "*.psd filter=lfs", "x.psd": "pointer"})
    git(repo, "switch", "main")
    git(repo, "config", "filter.lfs.process", "not-installed")
    async with rooted(pack, repo) as tools:
        assert await tools.code("switch_branch", name="media") == "FILTER_NEEDED"
        fill(repo, {".gitattributes": "a.txt filter=lfs", "a.txt": "plain text"})
        assert await tools.code("stage", paths=["."]) == "FILTER_NEEDED"
        found = await tools.json("status")
    assert (found["branch"], found["staged"]) == ("main", {})
    assert "a.txt" in found["note"]


async def test_no_argument_becomes_an_option(repo, tmp_path):
    option = f"--output={tmp_path / 'written'}"
    commit(repo, "Odd name", {"--all": "odd\n"})
    before = contents(repo)
    async with rooted(pack, repo) as tools:
        for tool in ("log", "diff", "show_commit"):
            for revision in (option, f"HEAD..{option}", "^HEAD"):
                assert await tools.code(tool, revision=revision) == "UNKNOWN_REVISION"
        for tool in ("blame", "show_file"):
            assert await tools.code(tool, path="a.txt", revision=option) == "UNKNOWN_REVISION"
            assert "odd" in await tools.text(tool, path="--all")
        for field in ("author", "message", "changed_text", "path"):
            assert (await tools.json("log", **{field: option}))["commits"] == []
        for name in ("--force", "-", "@{-1}", "HEAD"):
            assert await tools.code("create_branch", name=name) == "INVALID_BRANCH"
            assert await tools.code("switch_branch", name=name) == "INVALID_BRANCH"
        assert await tools.code("create_branch", name="x", start="-D") == "UNKNOWN_REVISION"
        assert await tools.code("stage", paths=["--force"]) == "NOT_FOUND"
        assert await tools.code("log", author="a\0b") == "INVALID_ARGUMENTS"
    assert not (tmp_path / "written").exists()
    assert contents(repo) == before


async def test_a_root_that_is_part_of_a_repository_reveals_nothing(repo, tmp_path):
    async with rooted(pack, repo / "docs", config_in=tmp_path) as tools:
        for tool in ("status", "log", "diff", "show_commit", "list_branches"):
            assert await tools.code(tool) == DENIED
        assert await tools.code("status", repo="..") == DENIED


@posix_only
async def test_a_repository_that_reaches_outside_is_refused(repo, tmp_path, monkeypatch):
    root = fill(tmp_path / "root", {"pointer/.git": f"gitdir: {repo / '.git'}"})
    git(repo, "worktree", "add", root / "worktree")
    git(root, "clone", "--shared", repo, "borrower")
    for name in ("moved", "linked", "sound"):
        commit(root / name, "Start", {"docs/b.md": ""})
    git(root / "moved", "config", "core.worktree", repo)
    (root / "linked/.git/objects/pack").rmdir()
    (root / "linked/.git/objects/pack").symlink_to(repo / ".git/objects/pack")
    (root / "sound/docs").rename(root / "sound/old")
    (root / "sound/docs").symlink_to(repo / "docs")
    git(root / "sound", "config", "blame.ignoreRevsFile", repo / "docs/b.md")
    monkeypatch.setenv("GIT_DIR", str(repo / ".git"))
    async with rooted(pack, root) as tools:
        for name in ("pointer", "worktree", "borrower", "moved", "linked"):
            assert await tools.code("log", repo=name) == DENIED, name
        assert await tools.code("blame", repo="sound", path="docs/b.md") == DENIED
        assert await tools.code("diff", repo="sound", paths=[str(repo / "a.txt")]) == DENIED
        assert "two" not in await tools.text("diff", repo="sound")
        assert "two" not in str(await tools.result("blame", repo="sound", path="absent"))
        assert await tools.code("status") == "NOT_A_REPOSITORY"


async def test_a_linked_work_tree_inside_the_roots_works(repo, tmp_path):
    git(repo, "worktree", "add", tmp_path / "second")
    async with rooted(pack, repo, tmp_path / "second") as tools:
        assert (await tools.json("status", repo=str(tmp_path / "second")))["branch"] == "second"


async def test_the_gateways_config_and_state_are_out_of_reach(repo, monkeypatch):
    monkeypatch.setenv("MCP_TOOLS_HOME", str(repo / "home"))
    git(repo, "branch", "before")
    commit(repo, "Dotfiles", {"config.toml": "hunter2", "home/state/x": "hunter2", "twin": ""})
    blob = git(repo, "rev-parse", "HEAD:config.toml")
    async with rooted(pack, repo, config_in=repo) as tools:
        (repo / "twin").unlink()
        (repo / "twin").hardlink_to(repo / "config.toml")
        for tool, arguments in [
            ("status", {}),
            ("diff", {}),
            ("diff", {"revision": "before..main", "paths": ["."]}),
            ("show_commit", {}),
            ("show_commit", {"paths": ["home"]}),
            ("stage", {"paths": ["."]}),
        ]:
            shown = await tools.text(tool, **arguments)
            assert not any(word in shown for word in ("hunter2", "config.toml", "state/", "twin"))
        for path in ("config.toml", "docs/../config.toml", "home/state/x", "twin"):
            assert await tools.code("show_file", path=path) == DENIED
            assert await tools.code("blame", path=path) == DENIED
            assert await tools.code("stage", paths=[path]) == DENIED
        for revision in ("HEAD:config.toml", blob, f"{blob}..{blob}"):
            assert await tools.code("show_commit", revision=revision) == "UNKNOWN_REVISION"
            assert await tools.code("diff", revision=revision) == "UNKNOWN_REVISION"
        assert (await tools.json("log", changed_text="hunter2"))["commits"] == []
        assert await tools.code("switch_branch", name="before") == DENIED
        git(repo, "add", "config.toml")
        assert await tools.code("commit", message="Leak") == DENIED


async def test_a_switch_does_not_change_a_pack_file(repo):
    source = 'from mcp_tools import ToolPack\npack = ToolPack("own", "A pack of my own.")\n'
    commit(repo, "Other", {"own.py": "print('other')"})
    git(repo, "branch", "other")
    commit(repo, "Pack", {"own.py": source})
    async with rooted(pack, repo, packs={"own": {"path": str(repo / "own.py")}}) as tools:
        assert await tools.code("switch_branch", name="other") == DENIED
    assert (repo / "own.py").read_text() == source


async def test_a_file_that_needs_a_filter_is_not_said_to_have_changed(repo):
    commit(repo, "Media", {".gitattributes": "*.psd filter=lfs", "x.psd": "pointer"})
    git(repo, "config", "filter.lfs.process", "not-installed")
    fill(repo, {"x.psd": "what the pointer stands for", "a.txt": "uno\n"})
    async with rooted(pack, repo) as tools:
        found = await tools.json("status")
        shown, _, last_line = (await tools.text("diff")).rpartition("\n")
    assert (found["unstaged"], found["not_compared"]) == ({"a.txt": "modified"}, ["x.psd"])
    assert "+uno" in shown
    assert "x.psd" not in shown
    assert last_line.endswith("x.psd")


async def test_the_config_cannot_be_read_under_its_earlier_name(repo):
    config = write_config(fill(repo / "etc", {}), packs={"git": {"roots": [str(repo)]}})
    config.rename(repo / "old.toml")
    before = commit(repo, "Add the config", {"notes": "kept"})
    (repo / "old.toml").rename(config)
    commit(repo, "Move it", {})
    async with rooted(pack, repo, config_in=repo / "etc") as tools:
        for tool in ("show_file", "blame"):
            assert await tools.code(tool, path="old.toml", revision=before) == "PERMISSION_DENIED"
        assert "+kept" in (added := await tools.text("show_commit", revision=before))
        assert "roots" not in added + await tools.text("show_commit")
        assert (await tools.json("log", changed_text="roots"))["commits"] == []


async def test_an_old_version_is_read_in_its_encoding(repo):
    commit(repo, "Tea", {"tea": "чай".encode("cp1251")})
    async with rooted(pack, repo) as tools:
        assert await tools.code("show_file", path="tea") == "NOT_TEXT"
        assert await tools.text("show_file", path="tea", encoding="cp1251") == "чай"
