import pyarrow as pa
import pytest

from flowdc.format.secrets import public_urls, without_secrets


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("https://me:secret@host/a.jpg", "https://host/a.jpg"),
        ("https://TOKEN@host:8/a@2x.jpg", "https://host:8/a@2x.jpg"),
        ("http://me:se@cret@host/", "http://host/"),
        ("http://me:se/cr#et@host/a", "http://host/a"),
        ("from ftp://a:b@x and http://c:d@y", "from ftp://x and http://y"),
        ("http://host:8080/@user/a.jpg", None),
        ("http://[::1]:80/a@b", None),
        ("http://host?mail=a@b", None),
    ],
)
def test_only_logins_go(text, cleaned):
    assert without_secrets(pa.table({"cell": [text]}))["cell"].to_pylist() == [cleaned or text]


@pytest.mark.parametrize(
    "query",
    [
        "X-Amz-Algorithm=A&X-Amz-Credential=SECRET%2F1&X-Amz-Security-Token=SECRET&X-Amz-Signature=1",
        "AWSAccessKeyId=SECRET&Expires=1&Signature=SECRET%3D",
        "X-Goog-Credential=SECRET&X-Goog-Signature=SECRET",
        "sp=rl&st=1&se=2&skoid=3&sv=2024-11-04&sr=c&sig=SECRET",
        "Policy=SECRET&Signature=SECRET~_&Key-Pair-Id=SECRET",
        "hdnts=exp=1~acl=/*~hmac=SECRET",
        "OSSAccessKeyId=SECRET&Expires=1&Signature=SECRET&security-token=SECRET",
        "x-oss-credential=SECRET&x-oss-signature=SECRET",
        "ACCESS_TOKEN=SECRET",
    ],
)
def test_a_signature_goes_and_all_else_stays(query):
    cleaned = {
        f"http://h/a?{query}": "http://h/a",
        f"http://h/a?w=1&{query}&v=2#top": "http://h/a?w=1&v=2#top",
        f"to http://h/a?w=1&{query} and back": "to http://h/a?w=1 and back",
        f'<a href="http://h/a?{query}&w=1">'.replace("&", "&amp;"): '<a href="http://h/a?w=1">',
        f'{{"u":"http://h/a?{query}"}}'.replace("&", "\\u0026"): '{"u":"http://h/a"}',
        "http://h/a?key=cat.jpg&expires=1&sp=2": "http://h/a?key=cat.jpg&expires=1&sp=2",
        None: None,
    }
    assert public_urls(pa.array(cleaned.keys())).to_pylist() == list(cleaned.values())


@pytest.mark.parametrize(
    "query", ["token=SECRET", "w=1&sig=SECRET&h=2", "u=http%3A%2F%2Fh%2Fa%3Fsv%3D1%26sig%3DSECRET"]
)
def test_what_may_name_the_item_becomes_a_digest(query):
    public = public_urls(pa.array([f"http://h/a?{query}", f"http://h/a?{query}".lower()]))
    assert "secret" not in str(public.to_pylist()).lower() and public[0] != public[1]
    table = pa.table({"url": public})
    assert without_secrets(table) is table


def test_a_map_is_cleaned():
    kind = pa.map_(pa.string(), pa.string())
    table = pa.table({"cell": pa.array([None, {"link": "http://h/a?api_key=1"}], kind)})
    assert without_secrets(table)["cell"].to_pylist() == [None, [("link", "http://h/a")]]


def test_lists_and_objects_are_cleaned():
    def cells(url):
        return [[{"link": "skipped"}], None, [{"link": url}, None]]

    table = pa.table({"cell": cells("http://me:secret@host/")}).slice(1)
    assert without_secrets(table)["cell"].to_pylist() == cells("http://host/")[1:]


@pytest.mark.parametrize(
    ("first", "second", "are_same"),
    [
        ("me:old@h/a.jpg", "me:new@h/a.jpg", True),
        ("h/a?X-Amz-Date=1&X-Amz-Signature=a", "h/a", True),
        ("h/a b?X-Amz-Signature=a", "h/a b", True),
        ("h/a?w=9&Expires=1&Signature=a&Key-Pair-Id=k", "h/a?Expires=2&w=9&Signature=b", True),
        ("h/a?sv=1&se=1&sp=r&sig=a", "h/a?sig=b&se=2&sv=1", True),
        ("h/a?id=1&api_key=a", "h/a?id=2&api_key=a", False),
        ("h/a?versionId=1&X-Amz-Date=1", "h/a?versionId=2&X-Amz-Date=1", False),
        ("h/random?sig=1", "h/random?sig=2", False),
        ("h/download?token=a", "h/download?token=b", False),
        ("h/a?token=hf_" + "a" * 34, "h/a", True),
        ("h/a?x-oss-process=w_1", "h/a?x-oss-process=w_2", False),
        ("h/a?st=1", "h/a?st=2", False),
        ("h/11/medium.jpg", "h/21/medium.jpg", False),
    ],
)
def test_only_credentials_are_left_out_of_a_comparison(first, second, are_same):
    plain = public_urls(pa.chunked_array([[f"https://{first}", f"https://{second}"]]))
    assert (plain[0] == plain[1]) == are_same
