"""A chat service for many users and workers: FastAPI, LangGraph and a scripted model.

    pip install "sessiondb[langgraph]" fastapi uvicorn
    uvicorn --app-dir examples chat_service:app --workers 2
    curl localhost:8000/chats/beans -H 'X-User: ada' --json '{"text": "What is the weather in Oslo?"}'

Its store is chats.db, or $CHAT_SERVICE_DB, which may be a postgresql:// URL. It believes the header X-User, so put your
own sign-in in the place of `User`.
"""

import contextlib
import logging
import os
import threading
import time
import uuid
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any

from fastapi import Body, FastAPI, Header, HTTPException, Query, Request
from fastapi.responses import JSONResponse
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import sessiondb
from sessiondb.integrations.langgraph import SessionDBSaver

SCOPE = "chats"
RESUME_SECONDS = float(os.environ.get("CHAT_SERVICE_RESUME_SECONDS", "10"))
TOOL_SECONDS = float(os.environ.get("CHAT_SERVICE_TOOL_SECONDS", "0"))  # raise it to have time to kill a worker

User = Annotated[str, Header(alias="X-User", min_length=1)]


def weather(place: str) -> str:
    """Tells the weather at a place."""
    time.sleep(TOOL_SECONDS)
    return f"Frost in {place}."


def model(state: MessagesState) -> dict[str, Any]:
    """Stands in for a chat model with `bind_tools([weather])`."""
    last = state["messages"][-1]
    if last.type == "human" and "weather in " in last.text:
        place = last.text.partition("weather in ")[2].rstrip("?")
        call = {"name": "weather", "args": {"place": place}, "id": str(uuid.uuid4())}
        return {"messages": [AIMessage("", tool_calls=[call])]}
    return {"messages": [AIMessage(last.text if last.type == "tool" else "Noted.")]}


db = sessiondb.connect(os.environ.get("CHAT_SERVICE_DB", "chats.db"))
# A run's first checkpoint brings both labels. `user_id` stays, and keeps other users out; `running` goes with the run.
saver = SessionDBSaver(db, scope=SCOPE, labels=["user_id", "running"])
builder = StateGraph(MessagesState).add_node(model).add_node("tools", ToolNode([weather]))
builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
graph = builder.compile(checkpointer=saver)


def run(claim: sessiondb.Claim, user: str, text: str | None, *, is_last: bool = True) -> str:
    """One turn, or with no text the rest of one. If it fails or is killed, the chat stays labelled `running`."""
    config: RunnableConfig = {"configurable": {"thread_id": claim.id, "user_id": user, "running": "yes"}}
    state = graph.invoke(None if text is None else {"messages": [HumanMessage(text)]}, config)
    with db.transaction(id=claim.id, scope=SCOPE, as_one=True):
        chat = claim.session()
        assert chat is not None
        # The title is cut from the stored message, which a policy has seen whole.
        title = chat.labels.get("title") or next(chat.messages()).text[:60].replace("\0", "")
        chat.label({"running": None, "title": title})
        if is_last:
            claim.release()  # in the same round trips
    return str(state["messages"][-1].text)


def resume_crashed() -> None:
    """A chat that is labelled `running`, and can be claimed, has lost its run."""
    for found in db.list(scope=SCOPE, labels={"running": sessiondb.ANY}):
        try:
            with saver.claim(found.id) as claim:
                if (chat := claim.session()) and "running" in chat.labels:  # it may have ended meanwhile
                    run(claim, chat.labels["user_id"], None)
        except sessiondb.ClaimedError:
            pass  # its run is alive
        except Exception:  # one that always fails must not starve the rest
            logging.exception("chat %r was not resumed", found.id)


def keep_resuming(stopped: threading.Event) -> None:
    while not stopped.wait(RESUME_SECONDS):
        try:
            resume_crashed()
        except sessiondb.SessionDBError:
            logging.exception("the store could not be asked for crashed runs")


@contextlib.asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    threading.Thread(target=keep_resuming, args=(stopped := threading.Event(),), daemon=True).start()
    with db:
        yield
        stopped.set()


def answer_with(status: int, detail: str | None) -> Callable[[Request, Exception], JSONResponse]:
    return lambda _, error: JSONResponse({"detail": detail or str(error)}, status)


app = FastAPI(lifespan=lifespan)
app.add_exception_handler(sessiondb.ClaimedError, answer_with(409, "Still answering the last message."))
app.add_exception_handler(sessiondb.ForbiddenError, answer_with(404, "No such chat."))
app.add_exception_handler(sessiondb.InvalidInputError, answer_with(422, None))


@app.post("/chats/{id}")
def submit(id: str, user: User, text: Annotated[str, Body(embed=True, min_length=1)]) -> dict[str, str]:
    with contextlib.ExitStack() as stack:
        with db.transaction(id=id, scope=SCOPE):  # which only saves round trips
            chat = db.get(id, scope=SCOPE)
            claim = stack.enter_context(saver.claim(id))  # so a second submit, to any worker, is refused
        if chat and "running" in chat.labels:  # finish that first, or a tool's call could stay without its result
            run(claim, user, None, is_last=False)
        return {"answer": run(claim, user, text)}


@app.get("/chats")
def sidebar(user: User, after: str | None = None, limit: Annotated[int, Query(ge=1, le=100)] = 20) -> dict[str, Any]:
    chats = db.list(scope=SCOPE, labels={"user_id": user}, after=after, limit=limit)
    return {
        "chats": [{"id": c.id, "title": c.labels.get("title", c.id), "running": "running" in c.labels} for c in chats],
        "after": chats[-1].cursor if len(chats) == limit else None,
    }


@app.get("/chats/{id}")
def read(id: str, user: User) -> list[dict[str, str]]:
    if (chat := db.get(id, scope=SCOPE)) is None or chat.labels.get("user_id") != user:
        raise HTTPException(404, "No such chat.")
    return [{"role": message.role, "text": message.text} for message in chat.messages() if message.text]


@app.get("/search")
def search(q: str, user: User) -> list[dict[str, str]]:
    return [{"id": hit.id, "snippet": hit.snippet} for hit in db.search(q, scope=SCOPE, labels={"user_id": user})]


@app.delete("/me")
def erase(user: User) -> dict[str, int]:
    chats = db.list(scope=SCOPE, labels={"user_id": user})
    for chat in chats:
        with saver.claim(chat.id, wait=60):  # which waits for a run in progress
            saver.delete_thread(chat.id)
    db.prune(scrub=True)
    return {"erased": len(chats)}
