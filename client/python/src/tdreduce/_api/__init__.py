"""The clients and their methods, each written once for blocking code and for asyncio."""
