"""A real MCP server on standard input and output, which the tests start."""

from mcp.server.fastmcp import FastMCP, Image
from mcp.types import ResourceLink

server = FastMCP("harbour", log_level="CRITICAL")


@server.tool()
def depth(berth: int) -> str:
    """The depth at a berth."""
    if berth > 9:
        raise ValueError("The register refused https://register.invalid/?api_key=0123456789abcdef")
    return f"Berth {berth} is 12 m deep."


@server.tool(structured_output=False)
def chart() -> list:
    """The harbour's chart."""
    places = "file:///tides.pdf", "https://harbour.invalid/rules.pdf"
    links = [ResourceLink(type="resource_link", name="more", uri=uri, mimeType="application/pdf") for uri in places]
    return ["The chart of 2024.", Image(data=b"chart", format="png"), *links]


if __name__ == "__main__":
    server.run()
