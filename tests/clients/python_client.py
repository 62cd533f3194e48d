"""Reads a.txt with the official Python client. Takes a URL, or a command line."""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client


async def main(target, *arguments):
    if target.startswith("http"):
        http = create_mcp_http_client(headers={"Authorization": f"Bearer {os.environ['TOKEN']}"})
        server = streamable_http_client(target, http_client=http)
    else:
        server = StdioServerParameters(command=target, args=list(arguments), env=dict(os.environ))
    async with Client(server) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        result = await client.call_tool("read", {"filePath": "a.txt"})
        print(json.dumps({"version": client.protocol_version, "tools": tools, "text": result.content[0].text}))


asyncio.run(main(*sys.argv[1:]))
