"""The only code that uses private names of LangChain and LangGraph."""
