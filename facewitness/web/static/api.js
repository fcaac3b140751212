// The HTTP client for this page's session on the server.

const NETWORK_ERROR = "The server cannot be reached. Check your connection.";
const SERVER_ERROR = "The server could not do that. Try again.";

export class ApiError extends Error {
  /** `status` is 0 if no response arrived. */
  constructor(status, body = "") {
    super(status ? (parseDetail(body) ?? SERVER_ERROR) : NETWORK_ERROR);
    this.status = status;
  }
}

function parseDetail(body) {
  try {
    const { detail } = JSON.parse(body);
    return typeof detail === "string" ? detail : null;
  } catch {
    return null;
  }
}

async function send(path, options) {
  const response = await fetch(new URL(path, document.baseURI), options).catch(() => {
    throw new ApiError(0);
  });
  if (!response.ok) throw new ApiError(response.status, await response.text());
  return response;
}

export class Api {
  #sessionPath = null;
  #creation = null;

  /** Return the session's path, after creating the session if there is none. */
  getSessionPath() {
    this.#creation ??= send("ui/sessions", { method: "POST" })
      .then(async (response) => (this.#sessionPath = `ui/sessions/${(await response.json()).id}`))
      .catch((error) => {
        this.forgetSession();
        throw error;
      });
    return this.#creation;
  }

  forgetSession() {
    this.#sessionPath = this.#creation = null;
  }

  closeSession() {
    if (this.#sessionPath) send(this.#sessionPath, { method: "DELETE", keepalive: true }).catch(() => {});
    this.forgetSession();
  }

  getUrl(path) {
    return new URL(`${this.#sessionPath}${path}`, document.baseURI).href;
  }

  /** `body` is FormData, or a value to send as JSON. */
  async request(method, path, body) {
    const isJson = body !== undefined && !(body instanceof FormData);
    const options = isJson ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } } : { body };
    return send(`${await this.getSessionPath()}${path}`, { method, ...options });
  }

  /** Send the file's bytes unchanged. XMLHttpRequest reports upload progress, which fetch does not. */
  async uploadScan({ id, file, name }, onProgress, signal) {
    await this.getSessionPath();
    signal.throwIfAborted();
    const request = new XMLHttpRequest();
    request.open("PUT", this.getUrl(`/scans/${id}`));
    request.setRequestHeader("X-File-Name", encodeURIComponent(name.toWellFormed()));
    request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    signal.onabort = () => request.abort();
    await new Promise((resolve) => {
      request.onloadend = resolve;
      request.send(file);
    });
    if (request.status !== 204) throw new ApiError(request.status, request.responseText);
  }
}
