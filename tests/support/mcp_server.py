"""A bare MCP server on stdio that starts quickly. It lists one tool a page."""

import json
import os
import sys

TOOLS = ["where", "leak", "picture", "die", "a.b", "a b"]


def text(value, **more):
    return {"content": [{"type": "text", "text": value}], **more}


def answer(method, params):
    if method == "initialize":
        info = {"name": "bare", "version": "1"}
        version = params["protocolVersion"]
        return {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        page = int(params.get("cursor", 0))
        more = {"nextCursor": str(page + 1)} if page + 1 < len(TOOLS) else {}
        return {"tools": [{"name": TOOLS[page], "inputSchema": {"type": "object"}}], **more}
    match params.get("name"):
        case "where":
            facts = {"pid": os.getpid(), "cwd": os.getcwd(), "args": sys.argv[1:]}
            return text(json.dumps(facts | {"env": list(os.environ)}))
        case "leak":
            return text(f"Bad key {os.environ['KEY']}", isError=True)
        case "picture":
            return {"content": [{"type": "image", "data": "iVBORw==", "mimeType": "image/png"}]}
        case "die":
            sys.exit(1)
    return None


if __name__ == "__main__":
    print("server noise", file=sys.stderr)
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = answer(request["method"], request.get("params") or {})
            unknown = {"error": {"code": -32601, "message": "Method not found"}}
            body = {"result": result} if result else unknown
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
