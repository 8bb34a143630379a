"""A LangGraph agent that asks before it acts. Run it once to start, and again to answer: the thread outlives it.

    python examples/langgraph_agent.py STORE "Order seeds, and call me on +441632960123"
    python examples/langgraph_agent.py STORE yes
    sessiondb show errand --db STORE

It needs the `langgraph` package beside the extra, and no model. The phone number never reaches the store.
"""

import argparse
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

import sessiondb
from sessiondb.integrations.langgraph import SessionDBSaver

THREAD = "errand"


def plan(state: MessagesState) -> MessagesState:
    return {"messages": [AIMessage(f"Shall I do this? {state['messages'][-1].text}")]}


def act(state: MessagesState) -> MessagesState:
    answer = interrupt(state["messages"][-1].text)
    return {"messages": [HumanMessage(answer), AIMessage("Done." if answer == "yes" else "Left undone.")]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store")
    parser.add_argument("text", help="an errand, or the answer to the agent's question")
    arguments = parser.parse_args()

    with sessiondb.connect(arguments.store, policy=sessiondb.Policy(redact={"phone": r"\+\d{9,15}"})) as db:
        saver = SessionDBSaver(db)
        graph = StateGraph(MessagesState).add_sequence([plan, act]).add_edge(START, "plan").compile(checkpointer=saver)
        config: RunnableConfig = {"configurable": {"thread_id": THREAD}}

        with saver.claim(THREAD, wait=10):  # so that nobody else answers between our look and our run
            is_asking = graph.get_state(config).interrupts
            turn: Any = Command(resume=arguments.text) if is_asking else {"messages": [HumanMessage(arguments.text)]}
            graph.invoke(turn, config)
            for message in graph.get_state(config).values["messages"]:
                print(f"{message.type}: {message.text}")


if __name__ == "__main__":
    main()
