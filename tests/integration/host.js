// A host of MCP Apps, built on the official bridge. `window.mcp` reaches the server.
import {
  AppBridge,
  getToolUiResourceUri,
  isToolVisibilityModelOnly,
  PostMessageTransport,
} from "@modelcontextprotocol/ext-apps/app-bridge";

// Calls a tool as a model would, and shows its result in the tool's own page.
window.showTool = async (name) => {
  const { tools } = await window.mcp("list_tools");
  const listed = new Map(tools.map((tool) => [tool.name, tool]));
  const uri = getToolUiResourceUri(listed.get(name));
  const { contents } = await window.mcp("read_resource", uri);

  const bridge = new AppBridge(null, { name: "test", version: "1" }, { serverTools: {} });
  bridge.oncalltool = (call) => {
    const tool = listed.get(call.name);
    if (!tool || isToolVisibilityModelOnly(tool)) throw new Error(`${call.name} is not for pages`);
    return window.mcp("call_tool", call.name, call.arguments);
  };
  const initialized = new Promise((resolve) => (bridge.oninitialized = resolve));

  const frame = document.body.appendChild(document.createElement("iframe"));
  Object.assign(frame, { sandbox: "allow-scripts", width: 700, height: 600 });
  await bridge.connect(new PostMessageTransport(frame.contentWindow, frame.contentWindow));
  frame.srcdoc = contents.find((content) => content.uri === uri).text;
  await initialized;

  await bridge.sendToolInput({ arguments: {} });
  const result = await window.mcp("call_tool", name, {});
  await bridge.sendToolResult(result);
  return result;
};
