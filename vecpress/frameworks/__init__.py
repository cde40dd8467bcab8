"""LangChain, LlamaIndex and Haystack classes. They translate types and filters, and leave the rest to `Store`."""
