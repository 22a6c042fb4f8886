"""The HTTP layer. Routes validate requests and delegate every rule and query.

FastAPI publishes each route's `name` in its operation id, and each model's class name as a schema
name, so both are part of the API.
"""
