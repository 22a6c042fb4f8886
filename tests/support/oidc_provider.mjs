// A certified OpenID Connect provider on loopback. Its one argument is the JSON of its settings.
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { createRequire } from "node:module";
import { text } from "node:stream/consumers";

const settings = JSON.parse(process.argv[2]);
const { Provider } = createRequire(settings.packageFile)("oidc-provider");
const provider = new Provider(settings.issuer, {
  clients: [settings.client],
  claims: { email: ["email", "email_verified"], profile: ["groups"] },
  pkce: { required: () => true },
  features: { devInteractions: { enabled: false } }, // its pages load a font from another site
  findAccount: (_context, sub) => ({
    accountId: sub,
    claims: () => ({ sub, ...settings.accounts[sub] }),
  }),
});
const handleProviderRequest = provider.callback();

async function handleRequest(request, response) {
  if (!request.url.startsWith("/interaction/")) return handleProviderRequest(request, response);
  if (request.method === "GET") {
    response.setHeader("Content-Type", "text/html");
    return response.end('<form method="post"><input name="login" aria-label="Login"></form>');
  }
  const accountId = new URLSearchParams(await text(request)).get("login");
  const grant = new provider.Grant({ accountId, clientId: settings.client.client_id });
  grant.addOIDCScope("openid email profile");
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, accountId ? result : { error: "access_denied" });
}

const tls = { cert: readFileSync(settings.certificate), key: readFileSync(settings.key) };
createServer(tls, handleRequest).listen(new URL(settings.issuer).port, "127.0.0.1");
