-- What every demo starts with, on the local server.

CREATE SERVER remote FOREIGN DATA WRAPPER postgres_fdw
    OPTIONS (host :'remote_host', port :'remote_port', dbname 'postgres');
CREATE USER MAPPING FOR PUBLIC SERVER remote
    OPTIONS (user 'postgres', password_required 'false');
