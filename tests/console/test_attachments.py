import pytest

from antiphon.console.attachments import MAX_EMBEDDED, attachment
from antiphon.console.chat.completion import mentioned_files
from antiphon.protocol import v2
from antiphon.protocol.codec import checked, to_json

ALL = ["image", "audio", "embedded_context"]


def offering(kinds):
    prompt = v2.PromptCapabilities(**dict.fromkeys(kinds, v2.Supported()))
    return v2.AgentCapabilities(session=v2.SessionCapabilities(prompt=prompt))


@pytest.mark.parametrize(
    ("name", "data", "accepted", "expected"),
    [
        ("a.png", b"\x89", ALL, {"type": "image", "data": "iQ==", "mimeType": "image/png"}),
        ("a.wav", b"\x89", ALL, {"type": "audio", "data": "iQ=="}),
        ("a.png", b"\x89", ["embedded_context"], {"blob": "iQ==", "mimeType": "image/png"}),
        ("a.svg", b"<svg/>", ALL, {"text": "<svg/>"}),
        ("a b.txt", "\ufeffé\r\n".encode(), ALL, {"text": "é\r\n"}),
        ("a.txt", b"a\0", ALL, {"blob": "YQA="}),
        ("a.txt", b"abc", ["image"], {"type": "resource_link", "name": "a.txt", "size": 3}),
        ("a.png", None, ALL, {"type": "resource_link", "size": MAX_EMBEDDED + 2}),
    ],
)
def test_a_file_goes_in_the_fullest_form_that_is_accepted(tmp_path, name, data, accepted, expected):
    (tmp_path / name).write_bytes(data or bytes(MAX_EMBEDDED + 2))
    block = to_json(checked(attachment(tmp_path / name, offering(accepted))))
    assert expected.items() <= block.get("resource", block).items()


def test_a_folder_is_a_link(tmp_path):
    assert attachment(tmp_path, offering(ALL)) == v2.ResourceLink(tmp_path.name, tmp_path.as_uri())


def test_only_a_word_that_names_a_file_is_a_mention(tmp_path):
    for name in "a", "b c", "d":
        (tmp_path / name).touch()
    text = f'See @a, @"b c" and @a. Not me@d, @nobody, @ or @{"x" * 5000}'
    assert mentioned_files(text, str(tmp_path)) == [tmp_path / "a", tmp_path / "b c"]
