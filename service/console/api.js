// The token stays in this tab, and goes only into a header.

export const signIn = (token) => sessionStorage.setItem("token", token);

export const hasToken = () => sessionStorage.getItem("token") != null;

export class Failure extends Error {
  constructor(status, { message, help }) {
    super(message);
    Object.assign(this, { status, help });
  }
}

export async function call(method, path, body, headers = {}) {
  let answer;
  try {
    answer = await fetch(`v1/${path}`, {
      method,
      headers: { authorization: `Bearer ${sessionStorage.getItem("token")}`, "content-type": "application/json", ...headers },
      body: body && JSON.stringify(body),
    });
  } catch {
    throw new Failure(0, { message: "The service does not answer" });
  }
  const json = await answer.json().catch(() => null);
  if (!answer.ok) throw new Failure(answer.status, json?.error ?? { message: `The service answered ${answer.status}` });
  return json;
}

export const get = (path) => call("GET", path);

export const pathOf = (name) => `jobs/${encodeURIComponent(name)}`;
