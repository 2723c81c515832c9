"""Skills on disk, and the SDK's client for them."""

from mcp.extensions.skills.client import SkillsClientExtension

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


def manual(name, description="Fills in forms. Use it when a form has fields.", body="Do it.\n"):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}"


def write_skill(folder, content=None, files=None):
    """A skill that is named like its folder, unless its SKILL.md is given."""
    content = manual(folder.name) if content is None else content
    for path, data in {"SKILL.md": content, **(files or {})}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder


def with_extension(**options):
    """A client's options."""
    return {"extensions": [SkillsClientExtension()], **options}


def skills_of(client):
    return client.extension(SkillsClientExtension)


async def listed(client):
    """The skills that the extension lists, by URI."""
    return {skill.uri: skill for skill in (await skills_of(client).list_skills()).skills}
