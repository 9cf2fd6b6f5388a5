"""The pages and their assets, all served from the package itself."""

from html import escape
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, HTTPException, Response

ASSETS_ROUTE = "/assets/"  # the same in every installation, so they need no token
_ASSETS = files("numafit.api") / "assets"
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def add_pages(app: FastAPI, home: str) -> None:
    """Links in the pages are relative, so they also work through the API server's proxy."""

    @app.get("/")
    async def page() -> Response:
        """A live page for people."""
        return _asset(f"{home}.html")

    @app.get("/docs")
    async def docs() -> Response:
        """This list of routes. The OpenAPI document is at /openapi.json."""
        frame = (_ASSETS / "docs.html").read_text()
        rows = "".join(
            f"<tr><td><code>{escape(route)}</code></td><td>{escape(text)}</td></tr>"
            for route, text in described_routes(app)
        )
        content = frame.replace("{title}", escape(app.title)).replace("{rows}", rows)
        return Response(content, headers=_HEADERS, media_type=_TYPES["html"])

    @app.get(ASSETS_ROUTE + "{name}", include_in_schema=False)
    async def asset(name: str) -> Response:
        if name not in {entry.name for entry in _ASSETS.iterdir()}:
            raise HTTPException(404, "no such asset")
        return _asset(name)


def sign_in_page() -> Response:
    return _asset("sign-in.html", 401)


def described_routes(app: FastAPI) -> list[tuple[str, str]]:
    def query(operation: dict[str, Any]) -> str:
        names = [p["name"] for p in operation.get("parameters", ()) if p["in"] == "query"]
        return "?" + "&".join(f"{name}=" for name in names) if names else ""

    return [
        (f"{method.upper()} {path}{query(operation)}", operation.get("description", ""))
        for path, operations in app.openapi()["paths"].items()
        for method, operation in operations.items()
    ]


def _asset(name: str, status: int = 200) -> Response:
    kind = _TYPES[name.rpartition(".")[2]]
    return Response((_ASSETS / name).read_bytes(), status, _HEADERS, kind)
