export const isRoot = process.getuid?.() === 0;

/** Who runs the server. PostgreSQL refuses to run as root, so root hands it to `nobody`. */
export const serverAccount = isRoot ? { uid: 65534, gid: 65534 } : undefined;
