import asyncio

import httpx2 as httpx
import pytest
from starlette.responses import Response

from rinr.serving.guard import Guard
from rinr.serving.settings import ServeSettings
from tests.workspace import TOKEN


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": ""}, 401),
        ({"Authorization": f"Bearer {TOKEN}x"}, 401),
        ({"Host": "lab.example"}, 403),
        ({"Host": "127.0.0.1.example:80"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "no-cors"}, 403),
        ({"Host": "[::1]:8765", "Origin": "http://[::1]:8765"}, 200),
    ],
)
def test_only_the_token_from_this_host_and_origin_gets_in(client, headers, status):
    assert {client.get(path, headers=headers).status_code for path in ("/api/versions", "/v1/models")} == {status}


def test_the_printed_address_leaves_a_cookie_and_no_token_in_the_address_bar(client):
    with httpx.Client(base_url=client.address, trust_env=False) as browser:
        visit = browser.get(f"/?token={TOKEN}")
        assert visit.headers["location"] == "/" and "httponly" in visit.headers["set-cookie"].lower()
        assert "script-src 'self'" in browser.get("/api/versions").raise_for_status().headers["content-security-policy"]


@pytest.mark.parametrize("content", [bytes(2**20 + 1), iter([bytes(2**19)] * 3)], ids=["declared", "chunked"])
def test_an_upload_past_the_limit_is_refused_and_leaves_nothing(client, content):
    refused = client.put(f"{(path := client.new())}/files/uploads/big", content=content)
    assert (refused.status_code, client.read(path)["files"]) == (413, []) and "1 MB" in refused.text


def test_requests_past_the_rate_are_refused():
    async def statuses():
        transport = httpx.ASGITransport(Guard(Response(), TOKEN, ServeSettings(requests_a_minute=3)))
        async with httpx.AsyncClient(transport=transport, headers={"Authorization": f"Bearer {TOKEN}"}) as client:
            return [(await client.post("http://localhost/")).status_code for _ in range(5)]

    assert asyncio.run(statuses()) == [200, 200, 200, 429, 429]
