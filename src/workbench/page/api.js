// The agent's API.

/**
 * @typedef {{name: string, file: string, fault: string | null}} ViewEntry
 * @typedef {{name: string, lake: string, views: ViewEntry[]}} Source
 * @typedef {{directories: string[], files: {name: string, size: number}[], more: boolean}} Listing
 * @typedef {{name: string, datatype: string}} Column
 * @typedef {{columns: Column[], rows: (string | null)[][]}} Rows
 * @typedef {Rows & {findings: Finding[]}} Preview
 * @typedef {Rows & {more: boolean, warnings: string[], milliseconds: number}} Result
 * @typedef {{path: string, document: number, steps: (string | number)[], action: "column" | "rows"}} Edit
 * @typedef {string | number} Version
 * @typedef {{text: string, version: Version}} Stored
 * @typedef {{file: string, line: number | null, column: string | null, reason: string}} Reject
 * @typedef {{name: string, connected: boolean, received: number, unreadable: number, elsewhere: number}} Queue
 * @typedef {{subscriptions: Subscription[], queues: Queue[], faulty_views: {view: string, fault: string}[]}} Status
 */

/**
 * @typedef {object} Value A node of a document.
 * @property {"object" | "array" | "string" | "number" | "boolean" | "null"} kind
 * @property {string} [key]
 * @property {string} [text]
 * @property {Value[]} [children]
 * @property {number} [omitted] How many children were left out.
 * @property {"json" | "base64-json"} [embedded]
 */

/**
 * @typedef {object} Finding
 * @property {number | null} line From 1.
 * @property {number | null} column From 1.
 * @property {"error" | "warning" | "note"} severity
 * @property {string} message
 * @property {string | null} mend
 */

/**
 * @typedef {object} Subscription
 * @property {string} name
 * @property {string} view
 * @property {string} table
 * @property {"created" | "queued" | "loading" | "following" | "down" | "suspended" | "replaced"} state
 * @property {string | null} problem
 * @property {string | null} events
 * @property {number} files
 * @property {number} pending
 * @property {number} lag_seconds
 * @property {number} loaded
 * @property {number} removed
 * @property {number} rejects
 * @property {string | null} last_change
 * @property {boolean} target_answers
 * @property {Reject[]} rejected_files
 * @property {[number, number][]} lag_history Unix time and lag, both in seconds.
 */

export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error @param {number} status */
export const hasStatus = (error, status) => error instanceof ApiError && error.status === status;

/** A series of requests, of which only the newest counts. */
export class Latest {
  #controller = new AbortController();

  /** Aborts the request before, and gives the signal for the next. */
  next() {
    this.abort();
    this.#controller = new AbortController();
    return this.#controller.signal;
  }

  abort() {
    this.#controller.abort();
  }
}

// The page's own address may hold a password, which fetch refuses.
const base = new URL("api/", location.origin + location.pathname);

/**
 * Once its signal is aborted, a call can only fail, so a stale answer never reaches the caller.
 * @param {string} method @param {string} path @param {object} [body] @param {AbortSignal} [signal]
 */
async function call(method, path, body, signal) {
  const headers = { "X-Lakeview": "workbench", ...(body && { "Content-Type": "application/json" }) };
  const request = { method, headers, body: body && JSON.stringify(body), signal };
  const response = await fetch(new URL(path, base), { ...request, cache: "no-store" }).catch(() => null);
  const answer = await response?.json().catch(() => null);
  signal?.throwIfAborted();
  if (!response) throw new ApiError(0, "The agent does not answer. Check that it is running.");
  if (response.ok && answer) return answer;
  throw new ApiError(response.status, answer?.error?.message ?? `The agent's answer (${response.status}) is unreadable.`);
}

/** @param {string[]} parts */
const under = (...parts) => ["sources", ...parts].map(encodeURIComponent).join("/");

/** @type {(signal: AbortSignal) => Promise<Source[]>} */
export const sources = (signal) => call("GET", "sources", undefined, signal);

/** @type {(source: string, directory: string) => Promise<Listing>} */
export const files = (source, directory) =>
  call("GET", `${under(source, "files")}?directory=${encodeURIComponent(directory)}`);

/** @type {(source: string, path: string, signal: AbortSignal) => Promise<{format: string, documents: Value[], more: boolean}>} */
export const file = (source, path, signal) =>
  call("GET", `${under(source, "file")}?path=${encodeURIComponent(path)}`, undefined, signal);

/** @type {(source: string, path: string, signal: AbortSignal) => Promise<{name: string, text: string}>} */
export const infer = (source, path, signal) => call("POST", under(source, "infer"), { path }, signal);

/** @type {(source: string, text: string, edit: Edit) => Promise<{text: string}>} */
export const edit = (source, text, edit) => call("POST", under(source, "edit"), { text, ...edit });

/** @type {(source: string, text: string, signal: AbortSignal) => Promise<Preview>} */
export const preview = (source, text, signal) => call("POST", under(source, "preview"), { text }, signal);

/** @type {(source: string, file: string, signal?: AbortSignal) => Promise<Stored>} */
export const readView = (source, file, signal) => call("GET", under(source, "views", file), undefined, signal);

/** @type {(source: string, file: string, text: string, version: Version | null) => Promise<{version: Version}>} */
export const writeView = (source, file, text, version) => call("PUT", under(source, "views", file), { text, version });

/** @type {(sql: string, signal?: AbortSignal) => Promise<Result>} */
export const sql = (sql, signal) => call("POST", "sql", { sql }, signal);

/** @type {(signal: AbortSignal) => Promise<Status>} */
export const status = (signal) => call("GET", "status", undefined, signal);
