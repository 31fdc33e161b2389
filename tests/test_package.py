"""The public names, and what importing costs."""

import subprocess
import sys

import pytest

import antiphon
from antiphon.protocol import v2

NAMES = """
Agent AgentSession AntiphonError CancelIgnored Connection ConnectionClosed Context Custom
InvalidValue Job Limits Method NotSupported Permission Prompt PromptResult Question Refused
RequestError Session SessionState StoreError Tool Turn allow allow_all ask catch_up connect refuse
"""
TYPES = """
AgentAuthCapabilities AgentCapabilities AgentLogin AgentMessage AgentMessageChunk AgentThought
AgentThoughtChunk Annotations AnyPlan AudioContent AuthAccount AuthMethod AuthState AuthStatus
AvailableCommand AvailableCommandInput AvailableCommandsUpdate BackgroundSubagent BackgroundTerminal
BackgroundToolCall BackgroundWork BlobResourceContents BooleanOption BooleanPropertySchema
CancelRequestNotification CancelSessionNotification CancelTerminalRequest CancelToolCallRequest
Choice ChoiceGroup Choices ClientAuthCapabilities ClientCapabilities CloseSessionRequest Command
CommandSubject CompactionStatus CompactionSummaryChunk CompactionUpdate
CompleteElicitationNotification ConfigCategory ConfigOption ConfigOptionUpdate ContentBlock Cost
DeleteSessionRequest Diff DiffChange DiffFileType DiffPatch DiffPatchFormat ElicitationAccepted
ElicitationCancelled ElicitationCapabilities ElicitationDeclined ElicitationPropertySchema
ElicitationRequest ElicitationResponse ElicitationSchema ElicitationSchemaType EmbeddedResource
Empty EnumOption EnvVariable ErrorObject FileAdded FileCopied FileDeleted FileModified FileMoved
FormElicitation HttpHeader HttpMcpServer Icon IconTheme ImageContent Implementation
InitializeRequest InitializeResponse IntegerPropertySchema ListSessionsRequest ListSessionsResponse
LoginRequest McpCapabilities McpServer MultiSelectItems MultiSelectPropertySchema NewSessionRequest
NewSessionResponse Notice NoticeSeverity NumberPropertySchema PermissionCancelled PermissionOption
PermissionOptionKind PermissionOutcome PermissionRequest PermissionResponse PermissionSelected
PermissionSubject PlanEntry PlanEntryPriority PlanEntryStatus PlanItems PlanMarkdown PlanRemoved
PlanUpdate PromptCapabilities PromptRequest PromptResponse ReplayComplete ReplayFrom ReplayFromStart
ResourceContents ResourceLink ResumeSessionRequest ResumeSessionResponse Role SelectOption
SessionCapabilities SessionInfo SessionInfoUpdate SessionMessage SessionMessageChunk
SessionNotification SessionReference SessionSystemPromptCapabilities
SessionSystemPromptModeCapabilities SessionUpdate SetBooleanOptionRequest SetConfigOptionRequest
SetConfigOptionResponse SetSelectOptionRequest SetSessionTitleRequest SetSessionTitleResponse State
StateUpdate StdioMcpServer StopReason StringFormat StringMultiSelectItems StringPropertySchema
SubagentSessionCapabilities SubagentUpdate Supported SystemPrompt SystemPromptMode
TerminalCapabilities TerminalExitStatus TerminalLogin TerminalOutput TerminalOutputChunk
TerminalReference TerminalSize TerminalUpdate TextCommandInput TextContent TextResourceContents
TitledMultiSelectItems ToolCallCapabilities ToolCallContent ToolCallContentChunk ToolCallLocation
ToolCallStatus ToolCallSubject ToolCallUpdate ToolKind ToolOutput UnknownAuthMethod
UnknownAvailableCommand UnknownAvailableCommandInput UnknownBackgroundWork UnknownConfigOption
UnknownContentBlock UnknownDiffChange UnknownElicitationPropertySchema UnknownElicitationRequest
UnknownElicitationResponse UnknownMcpServer UnknownMultiSelectItems UnknownPermissionOutcome
UnknownPermissionSubject UnknownPlan UnknownReplayFrom UnknownSetConfigOptionRequest
UnknownToolCallContent UnknownUpdate UrlElicitation UsageUpdate UserMessage UserMessageChunk
"""


def test_public_names_stay():
    assert set(NAMES.split()) <= set(antiphon.__all__)
    assert all(getattr(antiphon, name) for name in antiphon.__all__)


def test_type_names_stay_whatever_the_schema_calls_them():
    assert [name for name in TYPES.split() if not hasattr(v2, name)] == []


def loaded_by(code):
    program = f"import sys; before = set(sys.modules); {code}; print(*set(sys.modules) - before)"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True).split())


def test_importing_the_package_loads_nothing_else():
    assert {name for name in loaded_by("import antiphon") if name.startswith(("anti", "msg"))} == {
        "antiphon"
    }


def test_an_agent_and_a_client_load_only_what_they_use():
    loaded = loaded_by("from antiphon import Agent, Turn, connect; Agent('a')")
    heavy = {"rich", "typer", "starlette", "psycopg", "psutil", "sqlite3", "difflib", "acp"}
    assert loaded & {*heavy, "antiphon.protocol.v1"} == set()


@pytest.mark.parametrize("before", ["pass", "gc.disable()", "gc.freeze()"])
def test_importing_leaves_the_garbage_collector_as_the_program_set_it(before):
    state = "print(gc.isenabled(), gc.get_freeze_count() > 0)"
    program = f"import gc; {before}; {state}; from antiphon import Agent; {state}"
    first, second = subprocess.check_output([sys.executable, "-c", program]).splitlines()
    assert first == second
