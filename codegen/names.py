"""Our names for the schema's. When the schema renames a type, add it here so that ours stays."""

# Definitions that share a name must share a shape; they become one class.
DEFINITIONS = {
    "AuthMethodAgent": "AgentLogin",
    "AuthMethodTerminal": "TerminalLogin",
    "AuthStatusResponse": "AuthStatus",
    "AuthStatusUpdateNotification": "AuthStatus",
    "CancelNotification": "CancelSessionNotification",
    "CancelledPermissionOutcome": "PermissionCancelled",
    "CommandPermissionSubject": "CommandSubject",
    "Content": "ToolOutput",
    "CreateElicitationRequest": "ElicitationRequest",
    "CreateElicitationResponse": "ElicitationResponse",
    "ElicitationAcceptAction": "ElicitationAccepted",
    "ElicitationFormMode": "FormElicitation",
    "ElicitationUrlMode": "UrlElicitation",
    "EmbeddedResourceResource": "ResourceContents",
    "Error": "ErrorObject",
    "InitialSessionConfigOption": "InitialOption",
    "LoginAuthRequest": "LoginRequest",
    "McpServerAcp": "AcpMcpServer",
    "McpServerHttp": "HttpMcpServer",
    "McpServerSse": "SseMcpServer",
    "McpServerStdio": "StdioMcpServer",
    "MessageMcpNotification": "McpNotification",
    "MessageMcpRequest": "McpRequest",
    "MessageMcpResponse": "McpResponse",
    "PlanUpdateContent": "AnyPlan",
    "ProxySuccessorNotification": "ProxyMessage",
    "ProxySuccessorRequest": "ProxyMessage",
    "QuotaStatusResponse": "QuotaStatus",
    "QuotaStatusUpdateNotification": "QuotaStatus",
    "RequestPermissionOutcome": "PermissionOutcome",
    "RequestPermissionRequest": "PermissionRequest",
    "RequestPermissionResponse": "PermissionResponse",
    "RequestPermissionSubject": "PermissionSubject",
    "SelectedPermissionOutcome": "PermissionSelected",
    "SessionConfigBoolean": "BooleanOption",
    "SessionConfigOption": "ConfigOption",
    "SessionConfigOptionCategory": "ConfigCategory",
    "SessionConfigSelect": "SelectOption",
    "SessionConfigSelectGroup": "ChoiceGroup",
    "SessionConfigSelectOption": "Choice",
    "SessionConfigSelectOptions": "Choices",
    "SetSessionConfigOptionRequest": "SetConfigOptionRequest",
    "SetSessionConfigOptionResponse": "SetConfigOptionResponse",
    "Terminal": "TerminalReference",
    "ToolCallPermissionSubject": "ToolCallSubject",
    "UpdateSessionNotification": "SessionNotification",
}

# Variants with no definition of their own, by union and tag. Updates are named after their tag.
VARIANTS = {
    ("CreateElicitationResponse", "cancel"): "ElicitationCancelled",
    ("CreateElicitationResponse", "decline"): "ElicitationDeclined",
    ("CursorAnchor", "agent_message"): "AgentMessageAnchor",
    ("CursorAnchor", "agent_thought"): "AgentThoughtAnchor",
    ("CursorAnchor", "compaction"): "CompactionAnchor",
    ("CursorAnchor", "session_message"): "SessionMessageAnchor",
    ("CursorAnchor", "tool_call"): "ToolCallAnchor",
    ("CursorAnchor", "user_message"): "UserMessageAnchor",
    ("DiffChange", "add"): "FileAdded",
    ("DiffChange", "copy"): "FileCopied",
    ("DiffChange", "delete"): "FileDeleted",
    ("DiffChange", "modify"): "FileModified",
    ("DiffChange", "move"): "FileMoved",
    ("InitialSessionConfigOption", "boolean"): "InitialBooleanOption",
    ("InitialSessionConfigOption", "id"): "InitialSelectOption",
    ("RequestPermissionOutcome", "cancelled"): "PermissionCancelled",
    ("SetSessionConfigOptionRequest", "boolean"): "SetBooleanOptionRequest",
    ("SetSessionConfigOptionRequest", "id"): "SetSelectOptionRequest",
    ("SetSessionConfigOptionRequest", None): "SetSelectOptionRequest",
}

# The catch-all of an open union, where `Unknown` and the union's name would read badly.
UNKNOWN = {
    "PlanUpdateContent": "UnknownPlan",
    "SessionUpdate": "UnknownUpdate",
}

# Tags that become an open enum on one class, because msgspec allows a class only one tag.
FOLDED_TAGS = {"state": "State", "stopReason": "StopReason"}

# Stable classes that the unstable module reuses although something within them gains a field.
NEVER_WIDENED = {"SubagentUpdate"}  # it only repeats a state that the child's session reports
