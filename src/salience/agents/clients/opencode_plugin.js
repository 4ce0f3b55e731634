// Written by `salience setup opencode`, which overwrites this file.
// OpenCode has no command hooks, so this plugin sends its events to `salience hook`.
import { execFile } from "node:child_process";

const LAUNCHER = ["salience"];
const TIMEOUT_MILLIS = 10_000;

export const SaliencePlugin = async ({ directory }) => {
  const parentIds = new Map();
  const briefings = new Map();
  const replies = new Map();

  /** Sends an event, and resolves to the text for the model. A failure resolves to "". */
  const sendEvent = (name, sessionId, fields = {}) =>
    new Promise((resolve) => {
      const [program, ...args] = [...LAUNCHER, "hook", "--client", "opencode"];
      const child = execFile(program, args, { timeout: TIMEOUT_MILLIS }, (_error, stdout) => {
        try {
          resolve(JSON.parse(stdout).hookSpecificOutput.additionalContext);
        } catch {
          resolve("");
        }
      });
      const parentId = parentIds.get(sessionId);
      const ids = { session_id: parentId ?? sessionId, agent_id: parentId && sessionId };
      child.stdin.on("error", () => {}); // the callback above reports the failure
      child.stdin.end(JSON.stringify({ hook_event_name: name, cwd: directory, ...ids, ...fields }));
    });

  const getBriefing = (sessionId) => {
    if (!briefings.has(sessionId)) {
      const name = parentIds.has(sessionId) ? "SubagentStart" : "SessionStart";
      briefings.set(sessionId, sendEvent(name, sessionId, { source: "startup" }));
    }
    return briefings.get(sessionId);
  };

  return {
    "experimental.chat.system.transform": async ({ sessionID }, { system }) => {
      const briefing = sessionID && (await getBriefing(sessionID));
      if (briefing) system.push(briefing);
    },

    "chat.message": async ({ sessionID }, { parts }) => {
      await getBriefing(sessionID); // first, so that the prompt's notes do not repeat it
      const typedParts = parts.filter((part) => part.type === "text" && !part.synthetic);
      const prompt = typedParts.map((part) => part.text).join("\n\n");
      const text = await sendEvent("UserPromptSubmit", sessionID, { prompt });
      const lastPart = typedParts.at(-1);
      if (text) parts.push({ ...lastPart, id: `${lastPart.id}s`, text, synthetic: true });
    },

    "tool.execute.after": async ({ tool, sessionID, args }, result) => {
      replies.delete(sessionID); // it was narration
      const fields = { tool_name: tool, tool_input: args, tool_response: result.output };
      const text = await sendEvent("PostToolUse", sessionID, fields);
      if (text) result.output += `\n\n${text}`;
    },

    "experimental.text.complete": async ({ sessionID }, { text }) => {
      replies.set(sessionID, text);
    },

    event: async ({ event: { type, properties } }) => {
      const { sessionID, info } = properties ?? {};
      const reply = replies.get(sessionID);
      if (type === "session.created" && info.parentID) {
        parentIds.set(info.id, info.parentID);
      } else if (type === "session.compacted") {
        briefings.delete(sessionID);
        replies.delete(sessionID);
        await sendEvent("PostCompact", sessionID, { compact_summary: reply });
      } else if (type === "session.idle") {
        replies.delete(sessionID);
        await sendEvent("Stop", sessionID, { last_assistant_message: reply });
      }
    },
  };
};
