"""Requests run as the owner. A granted role may enqueue and nothing else."""

from harness import raises
from queues import create, enqueue, enqueue_in


def test_grant_and_revoke(db):
    role = db.role()
    owner, client = db.connect(db.role()), db.connect(role)
    job = create(owner)
    with raises("42704"):
        enqueue(client, -1)
    assert client.rows("TABLE fanout.queues") == []
    for _ in range(2):
        owner.call("grant_queue", "q", role)
    assert owner.value("SELECT grantees::text[] FROM fanout.queues") == [role]
    member = db.connect(db.role(f"LOGIN IN ROLE {role}"))
    enqueue(client, 1)
    enqueue_in(member, "0 s", 2)
    owner.call("revoke_queue", "q", role)
    for connection in (client, member):
        with raises("42704"):
            enqueue(connection, -2)
    owner.wait(job)
    assert db.done() == [1, 2]


def test_grantee_can_only_enqueue(db):
    role = db.role()
    job, client = create(db), db.connect(role)
    db.call("grant_queue", "q", role)
    task = enqueue(client, 1)
    db.wait(job)
    for view in ("jobs", "tasks", "workers"):
        assert client.rows(f"TABLE fanout.{view}") == []
    for call in (["close", job], ["pause", job], ["skip", job, task],
                 ["configure", job, "statement", "SELECT"], ["job", "q"],
                 ["grant_queue", "q", role], ["revoke_queue", "q", role]):
        with raises("42704"):
            client.call(*call)
    with raises("42704"):
        client.wait(job)


def test_request_runs_with_the_owners_role_and_settings(db):
    name, role = db.role(), db.role()
    db.run(f"""CREATE TABLE audit (who text, tenant text);
               GRANT INSERT ON audit TO {name}""")
    owner, client = db.connect(name), db.connect(role)
    owner.run("SET app.tenant = 'owner'")
    client.run("SET app.tenant = 'client'")
    record = ("INSERT INTO audit "
              "VALUES (current_user, current_setting('app.tenant'))")
    job = create(owner, record, "{}", on_success=record)
    owner.call("grant_queue", "q", role)
    enqueue(client)
    owner.wait(job)
    assert db.rows("TABLE audit") == [(name, "owner")] * 2


def test_own_queue_wins_and_two_others_are_ambiguous(db):
    role = db.role()
    client = db.connect(role)
    for key in (1, 2):
        owner = db.connect(db.role())
        create(owner, f"SELECT work({key})", "{}")
        owner.call("grant_queue", "q", role)
    with raises("42725"):
        enqueue(client)
    job = create(client, "SELECT work(3)", "{}")
    enqueue(client)
    client.wait(job)
    assert db.done() == [3]


def test_privilege_follows_set_role(db):
    create(db)
    with raises("42704"), db.transaction():
        enqueue(db, 1)
        db.run(f"SET LOCAL ROLE {db.role()}")
        enqueue(db, 2)
