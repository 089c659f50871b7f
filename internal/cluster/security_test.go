package cluster

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// secret changes when it is URL-encoded.
const secret = "s3cr3t+/ pw"

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func clientWith(t *testing.T, properties string) *Client {
	t.Helper()
	client, err := New("127.0.0.1:1", writeFile(t, properties))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

// saslProperties has the given JAAS options, followed by other lines.
func saslProperties(mechanism, options string, lines ...string) string {
	return "security.protocol=SASL_SSL\nsasl.mechanism=" + mechanism + "\nsasl.jaas.config=a.LoginModule required " + options + ";\n" + strings.Join(lines, "\n")
}

func requireMention(t *testing.T, err error, mention string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), mention) || strings.Contains(err.Error(), "\n") || strings.Contains(err.Error(), "s3cr3t") {
		t.Errorf("got %v, want one line with %q and without the secret", err, mention)
	}
}

func TestRackComesFromTheFile(t *testing.T) {
	for properties, want := range map[string]string{"client.rack = use1-az2 \r\n": "use1-az2", "": ""} {
		if got := clientWith(t, properties).Rack(); got != want {
			t.Errorf("%q gives the rack %q", properties, got)
		}
	}
}

func TestSettingsThatCannotBeHonouredAreRefusedByName(t *testing.T) {
	isolateAWS(t)
	const (
		endpoint = "sasl.oauthbearer.token.endpoint.url=https://127.0.0.1:1/token"
		user     = `clientId="id" clientSecret="` + secret + `" `
		cutJKS   = jksMagic + "\x00\x00\x00\x02\x00\x00\x00\x01"
	)
	for _, c := range []struct{ properties, mention string }{
		{saslProperties(oauthMechanism, user), "sasl.oauthbearer.token.endpoint.url"},
		{saslProperties(oauthMechanism, user, "sasl.oauthbearer.token.endpoint.url=file:///token"), "sasl.oauthbearer.token.endpoint.url"},
		{saslProperties(oauthMechanism, user, "sasl.oauthbearer.token.endpoint.url=https://id:"+secret+"@/"), "sasl.oauthbearer.token.endpoint.url"},
		{saslProperties(oauthMechanism, `clientId="id"`, endpoint), "clientSecret"},
		{saslProperties(oauthMechanism, user+"scope=“a”", endpoint), "straight quotes"},
		{saslProperties(oauthMechanism, user+`extension_a_b="c"`, endpoint), `"a_b"`},
		{saslProperties(oauthMechanism, user+`ssl.truststore.location="missing.jks"`, endpoint), "missing.jks"},
		{saslProperties(oauthMechanism, user+`oauth.refresh.token="`+secret+`"`, endpoint), "oauth.refresh.token"},
		{saslProperties(oauthMechanism, user, endpoint, "sasl.oauthbearer.assertion.file=a"), "sasl.oauthbearer.assertion.file"},
		{saslProperties(oauthMechanism, user, endpoint, "sasl.oauthbearer.jwt.retriever.class=a.JwtBearerJwtRetriever"), "JwtBearerJwtRetriever"},
		{saslProperties(oauthMechanism, "", "sasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler"), "AWS_MSK_IAM"},
		{saslProperties(mskMechanism, `awsRoleArn="a" awsRoleExternalId="`+secret+`"`), "awsRoleExternalId"},
		{saslProperties(mskMechanism, `awsRoleSecretAccessKey="`+secret+`"`), "awsRoleSecretAccessKey"},
		{saslProperties(mskMechanism, `awsProfile="misspelt"`), "awsProfile in"},
		{saslProperties(mskMechanism, `awsProfileName="a" awsRoleArn="b"`), "both"},
		{saslProperties(mskMechanism, `awsProfileName="absent"`), "absent"},
		{saslProperties(mskMechanism, "awsRoleArn=arn:aws:iam::1:role/unquoted"), "straight quotes"},
		{saslProperties(mskMechanism, "\n"+`awsRoleArn="no backslash before it"`), "straight quotes"},
		{"security.protocol=SSL\nssl.truststore.location=" + writeFile(t, jksMagic), "ssl.truststore"},
		{"security.protocol=SSL\nssl.truststore.location=" + writeFile(t, cutJKS+strings.Repeat("\x00", 20)), "ssl.truststore"},
	} {
		_, err := New("127.0.0.1:1", writeFile(t, c.properties))
		requireMention(t, err, c.mention)
	}
}
