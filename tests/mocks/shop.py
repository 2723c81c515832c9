"""A FastAPI service, and a mirror that answers any other request with what it was sent."""

import base64
from typing import Annotated

from fastapi import (
    Cookie,
    FastAPI,
    Form,
    Header,
    HTTPException,
    Query,
    Request,
    Response,
    UploadFile,
)
from pydantic import BaseModel

app = FastAPI(title="Shop", description="Items for sale.")


class Part(BaseModel):
    name: str
    parts: list["Part"] = []


class Item(BaseModel):
    id: int
    name: str
    note: str | None = "none given"
    parts: list[Part] = []


@app.get("/items", operation_id="listItems")
def list_items(
    tag: Annotated[list[str], Query()] = [],  # noqa: B006
    cheap: bool | None = None,
    x_trace: Annotated[str | None, Header()] = None,
    theme: Annotated[str | None, Cookie()] = None,
):
    """List the items for sale."""
    return {"tag": tag, "cheap": cheap, "trace": x_trace, "theme": theme}


@app.put("/items/{id}", operation_id="replaceItem")
def replace_item(id: int, item: Item):
    if id == 404:
        raise HTTPException(404, "No such item")
    return {"old": id, "item": item}


@app.delete("/items/{id}", operation_id="deleteItem", status_code=204)
def delete_item(id: int):
    pass


@app.post("/reviews", operation_id="review")
def review(stars: Annotated[int, Form()], words: Annotated[list[str], Form()]):
    return {"stars": stars, "words": words}


@app.post("/photos", operation_id="upload")
async def upload(photo: UploadFile, more: list[UploadFile], caption: Annotated[str, Form()]):
    files = [[f.filename, f.content_type, list(await f.read())] for f in (photo, *more)]
    return {"caption": caption, "files": files}


@app.api_route("/answer", methods=["GET", "POST"], include_in_schema=False)
def answer(request: Request, status: int, body: str = "", rows: int = 0):
    headers = {k[2:]: v for k, v in request.query_params.items() if k.startswith("h-")}
    rows_text = str([{"n": n} for n in range(rows)]).replace("'", '"') if rows else ""
    return Response(base64.b64decode(body) or rows_text, status, headers)


@app.api_route("/mirror/{rest:path}", methods=["GET", "POST", "PATCH"], include_in_schema=False)
async def mirror(request: Request):
    return {
        "path": request.scope["raw_path"].decode().removeprefix("/mirror"),
        "query": request.url.query,
        "headers": dict(request.headers),
        "body": (await request.body()).decode("latin-1"),
    }
