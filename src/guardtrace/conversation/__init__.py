"""All policy for conversations: what is judged, when and in what order. It imports no framework.

Data is judged once, where it enters, and only the result goes on:

- `prompt.py` judges the user's turn, and `history.py` the messages before it.
- `tool_call.py` judges a tool's arguments, and its result as the tool returns.
- `model_call.py` judges a model's reply, and `streams.py` holds a stream back meanwhile.

Each of these applies its guards through `sequence.py`, in the order listed. `message_check.py` then issues
receipts. The checks before each model call and at the agent's end look those up, and ask a guard only about
what other code has written since.

An adapter for a framework supplies a `MessageFormat`, and overrides the last methods of `GuardContext`.
"""
