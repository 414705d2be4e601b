import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import pg, { type ClientConfig } from "pg";
import { usageError } from "../errors.ts";
import { urlParameters, withoutParameters } from "./url.ts";

export interface SecureConfig {
  readonly config: ClientConfig;
  /** For `prefer` and `allow`: the `ssl` to try when the server turns the first one down. */
  readonly otherSsl?: ClientConfig["ssl"];
}

interface Unsupported {
  readonly variable?: string;
  /** The values that ask for no more than pg does anyway. */
  readonly harmless?: RegExp;
  readonly remedy?: string;
}

const VERIFY = "Remove it, and use sslmode=verify-full to be sure of the server.";
const NAME_IT = "Write the host and the database into the URL itself.";

/** What psql and other clients heed and pg ignores, and that decides where we connect or how safely. */
const UNSUPPORTED: Record<string, Unsupported> = {
  channel_binding: { variable: "PGCHANNELBINDING", harmless: /^(disable|prefer)$/, remedy: VERIFY },
  gssencmode: { variable: "PGGSSENCMODE", harmless: /^(disable|prefer)$/, remedy: VERIFY },
  require_auth: { variable: "PGREQUIREAUTH", remedy: VERIFY },
  requirepeer: { variable: "PGREQUIREPEER" },
  requiressl: { variable: "PGREQUIRESSL", harmless: /^0$/, remedy: "Use sslmode=require instead." },
  sslaccept: { harmless: /^accept_invalid_certs$/, remedy: VERIFY },
  sslcertmode: { variable: "PGSSLCERTMODE", harmless: /^allow$/ },
  sslcompression: { harmless: /^/ },
  sslcrl: { variable: "PGSSLCRL" },
  sslcrldir: { variable: "PGSSLCRLDIR" },
  sslsni: { variable: "PGSSLSNI", harmless: /^1$/ },
  ssl_min_protocol_version: { variable: "PGSSLMINPROTOCOLVERSION", harmless: /^TLSv1(\.[12])?$/i },
  ssl_max_protocol_version: { variable: "PGSSLMAXPROTOCOLVERSION", harmless: /^TLSv1\.3$/i },
  service: { variable: "PGSERVICE", remedy: NAME_IT },
  hostaddr: { variable: "PGHOSTADDR", remedy: NAME_IT },
  dbname: { remedy: NAME_IT },
  database: { remedy: NAME_IT },
  search_path: { remedy: "Name the schema with ?schema= instead." },
  currentSchema: { remedy: "Name the schema with ?schema= instead." },
};

/** Each with the file in ~/.postgresql that psql takes when none is named. */
const FILES = { sslrootcert: "root.crt", sslcert: "postgresql.crt", sslkey: "postgresql.key" };
const TLS_PARAMETERS = ["ssl", "sslmode", "sslnegotiation", "uselibpqcompat", ...Object.keys(FILES)];
const MODES = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
/** pg's own `ssl=` and `sslmode=no-verify`, in psql's words. */
const PG_MODES = new Map(
  Object.entries({ true: "verify-full", 1: "verify-full", false: "disable", 0: "disable", "no-verify": "require" }),
);

function invalid(message: string): Error {
  return usageError("invalid_database_url", message);
}

/** A value is never quoted, since it can be a password. */
function refuseUnsupported(parameters: Map<string, string>): void {
  const unknown = [...parameters.keys()].filter((name) => /^(ssl|tls)/i.test(name) && !TLS_PARAMETERS.includes(name));
  for (const name of [...Object.keys(UNSUPPORTED), ...unknown]) {
    const { variable, harmless, remedy = "Remove it if you can do without." } = UNSUPPORTED[name] ?? {};
    const value = parameters.get(name) ?? (variable && process.env[variable]);
    if (value && !harmless?.test(value))
      throw invalid(`${parameters.has(name) ? `The URL's ${name}` : variable} cannot be honoured. ${remedy}`);
  }
}

function inHome(name: string): string | undefined {
  const file = join(homedir(), ".postgresql", name);
  return existsSync(file) ? file : undefined;
}

function sslMode(parameters: Map<string, string>, rootCertificate: string | undefined): string {
  const namesFile = Object.keys(FILES).some((name) => parameters.get(name));
  const impliesTls = namesFile || rootCertificate === "system" || parameters.get("sslnegotiation") === "direct";
  const given = parameters.get("sslmode") || parameters.get("ssl") || process.env.PGSSLMODE;
  const hasVariable = Object.keys(FILES).some((name) => process.env[`PG${name.toUpperCase()}`]);
  const mode = given ? (PG_MODES.get(given) ?? given) : impliesTls ? "verify-full" : hasVariable ? "prefer" : "disable";
  if (!MODES.includes(mode)) throw invalid(`sslmode (or PGSSLMODE) is one of ${MODES.join(", ")}.`);
  if (rootCertificate === "system" && mode !== "verify-full")
    throw invalid("sslrootcert=system needs sslmode=verify-full, since anyone can get a public certificate.");
  return mode;
}

/** pg works out the TLS options, from a URL that holds nothing else. */
function tlsOptions(mode: string, setting: (name: string) => string | undefined): ClientConfig["ssl"] {
  const query = new URLSearchParams({ uselibpqcompat: "true", sslmode: mode === "allow" ? "prefer" : mode });
  for (const [name, usual] of Object.entries(FILES)) {
    const file = setting(name) ?? inHome(usual);
    if (file && !existsSync(file) && file !== "system") throw invalid(`There is no file ${file}. Check ${name}.`);
    if (file && file !== "system") query.set(name, file);
  }
  if (mode === "verify-ca" && !query.has("sslrootcert"))
    throw invalid("sslmode=verify-ca needs the authority's certificate. Name its file in sslrootcert.");
  if (query.has("sslrootcert") && inHome("root.crl"))
    throw invalid("The revocation list ~/.postgresql/root.crl cannot be honoured. Remove it if you can do without.");
  return new pg.Client(`postgres://?${query}`).ssl;
}

/** Reads a URL and the `PG*` variables as psql does, and refuses what pg would drop in silence. */
export function secureConfig(url: string | undefined): SecureConfig {
  const parameters = urlParameters(url);
  const setting = (name: string): string | undefined =>
    parameters.get(name) || process.env[`PG${name.toUpperCase()}`] || undefined;
  refuseUnsupported(parameters);
  const mode = sslMode(parameters, setting("sslrootcert"));
  const connectionString = url && withoutParameters(url, TLS_PARAMETERS);
  const plain = { connectionString, ssl: false, sslnegotiation: "postgres" } as const;
  // psql uses no TLS on a Unix socket, whatever the mode.
  if (mode === "disable" || new pg.Client(plain).host.startsWith("/")) return { config: plain };

  const ssl = tlsOptions(mode, setting);
  const enableChannelBinding = (parameters.get("channel_binding") ?? process.env.PGCHANNELBINDING) === "prefer";
  const optional = { ...plain, enableChannelBinding };
  if (mode === "allow") return { config: optional, otherSsl: ssl };
  if (mode === "prefer") return { config: { ...optional, ssl }, otherSsl: false };
  const sslnegotiation = setting("sslnegotiation") as ClientConfig["sslnegotiation"];
  return { config: { ...optional, ssl, sslnegotiation } };
}
