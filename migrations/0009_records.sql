-- While this waits for a table, so does every application that enqueues.
SET LOCAL lock_timeout = '3s';
