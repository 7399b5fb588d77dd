"""What the tests of pg_fanout_oracle share."""


def ordinary_user(db):
    """A connection as a new role, with a schema of its own."""
    db.run("CREATE EXTENSION IF NOT EXISTS pg_fanout_oracle")
    role = db.role()
    db.run(f"CREATE SCHEMA AUTHORIZATION {role}")
    user = db.connect(role)
    user.role = role
    return user
