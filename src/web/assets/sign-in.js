// Signs the node's challenge with the key in a credential file, so that the key stays in the browser.

const SESSION = "/api/v1/session";
/** What PKCS #8 puts before the 32 bytes of an Ed25519 key. */
const KEY_HEAD = [48, 46, 2, 1, 0, 48, 5, 6, 3, 43, 101, 112, 4, 34, 4, 32];

/**
 * @param {File} file
 * @returns {Promise<{ grant: string, secret: number[] }>}
 */
async function read(file) {
  try {
    const { grant, key } = JSON.parse(await file.slice(0, 1 << 20).text());
    const secret = Array.from(atob(key), (letter) => letter.charCodeAt(0));
    if (typeof grant === "string" && secret.length === 32) return { grant, secret };
  } catch {
    // The parser's complaint could repeat the key.
  }
  throw new Error("This is not a credential file. An admin makes one with “outstation user add”.");
}

/** @param {File} file */
async function signIn(file) {
  const { grant, secret } = await read(file);
  const key = await crypto.subtle.importKey("pkcs8", new Uint8Array([...KEY_HEAD, ...secret]), "Ed25519", false, ["sign"]).catch(() => {
    throw new Error("This browser is too old to use a credential. Update it, or ask for a link from “outstation console”.");
  });
  const challenge = await (await fetch(SESSION)).text();
  const signed = await crypto.subtle.sign("Ed25519", key, new TextEncoder().encode(`outstation sign-in ${challenge}`));
  const signature = btoa(String.fromCharCode(...new Uint8Array(signed)));
  const answer = await fetch(SESSION, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ grant, signature }),
  });
  if (!answer.ok) throw new Error(`The node says: ${(await answer.json()).message}.`);
  location.assign(await answer.text());
}

const [input, problem] = [document.getElementById("credential"), document.getElementById("problem")];
if (input instanceof HTMLInputElement && problem) {
  input.addEventListener("change", () => {
    const file = input.files?.[0];
    if (!file) return;
    signIn(file).catch((/** @type {Error} */ error) => {
      Object.assign(problem, { textContent: error.message, hidden: false });
      input.value = "";
    });
  });
}
