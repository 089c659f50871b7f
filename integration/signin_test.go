package integration

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
)

func (s *statusSite) statusAs(t *testing.T, address, properties string) *exec.Cmd {
	cmd := s.archive.command("status", "--topic", "safe", "--check-retention", "1d", "--bootstrap-server", address, "--command-config", writeProperties(t, properties))
	cmd.Dir = s.keys
	return cmd
}

// annOverTLS lacks only the stores.
const annOverTLS = "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\n" +
	`sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username="ann" password="` + statusSecret + "\";\n"

func storeSettings(kind, file string) string {
	return fmt.Sprintf("ssl.%s.location=%s\nssl.%[1]s.password=%[3]s\n", kind, file, statusSecret)
}

// checkSignIn gives tierlog files that Kafka's own client accepts, which a soak run confirms.
func (s *statusSite) checkSignIn(t *testing.T) {
	// both.p12 has a trusted CA, and after it a key whose certificate that CA signed.
	for from, to := range map[string]string{"key.p12": "signed.p12", "trust.p12": "both.p12"} {
		store, err := os.ReadFile(filepath.Join(s.keys, from))
		must(t, err)
		must(t, os.WriteFile(filepath.Join(s.keys, to), store, 0o600))
	}
	s.keytool(t, "-genkeypair -keyalg EC -dname CN=client -alias client -signer mykey -keystore signed.p12")
	s.keytool(t, "-importkeystore -srckeystore signed.p12 -srcalias client -destkeystore both.p12 -srcstorepass "+statusSecret)
	both := func(file string) string {
		return annOverTLS + storeSettings("truststore", file) + storeSettings("keystore", file)
	}
	for _, c := range []struct{ name, address, properties string }{
		{"OAUTHBEARER", s.sasl, s.provider.login("ann")},
		{"OAUTHBEARER as in Kafka 4.1", s.sasl, s.provider.properties("") + "sasl.oauthbearer.scope=kafka\n" +
			"sasl.oauthbearer.client.credentials.client.id=ann\nsasl.oauthbearer.client.credentials.client.secret=" + statusSecret},
		{"a JKS trust store with no password", s.secure, annOverTLS + "ssl.truststore.location=trust.jks\n" + storeSettings("keystore", "key.p12")},
		{"one PKCS12 with a CA and a key", s.secure, both("both.p12")},
		{"one PKCS12 with only a key", s.secure, both("key.p12")},
		{"one JKS with only a key", s.secure, both("key.jks")},
	} {
		t.Run(c.name, func(t *testing.T) {
			before := s.provider.issued.Load()
			succeed(t, s.statusAs(t, c.address, c.properties))
			if tokens := s.provider.issued.Load() - before; c.address == s.sasl && tokens != 1 {
				t.Errorf("%d tokens were issued, want one for all connections", tokens)
			}
			if testenv.Size(false, true) {
				java := testenv.JavaCommand(t, "org.apache.kafka.tools.TopicCommand", "--describe", "--topic", "safe",
					"--bootstrap-server", c.address, "--command-config", writeProperties(t, c.properties))
				java.Args, java.Dir = slices.Insert(java.Args, 1, "-D"+allowedOAuthURLs+"="+s.provider.url), s.keys
				succeed(t, java)
			}
		})
	}
}

func (s *statusSite) checkSignInMistakes(t *testing.T) {
	config, err := os.ReadFile(s.kafka.Brokers[0].Config)
	must(t, err)
	controller := string(regexp.MustCompile(`CONTROLLER://(\S+)`).FindSubmatch(config)[1])
	key, trust := storeSettings("keystore", "key.p12"), storeSettings("truststore", "trust.p12")
	plain, oauth := strings.Replace(annOverTLS, "SASL_SSL", "SASL_PLAINTEXT", 1), s.provider.login("ann")
	const endpoint = "sasl.oauthbearer.token.endpoint.url"
	type mistake struct{ name, address, properties, mention string }
	mistakes := []mistake{
		{"a closed port", testenv.FreeAddr(t), "", "refused; check --bootstrap-server"},
		// The resolver refuses this name without asking a server.
		{"no such host", "no..host:9092", "", "no such host; check --bootstrap-server"},
		{"a port that is not Kafka", startGreeter(t), "", "not answer in Kafka's protocol; check the port in --bootstrap-server"},
		{"the controller's port", controller, "", "give a broker's port in --bootstrap-server"},
		{"plaintext to TLS", s.secure, plain, "expects TLS; set security.protocol"},
		{"TLS to plaintext", s.kafka.Bootstrap(), annOverTLS + key + trust, "not answer in TLS"},
		{"no SASL", s.sasl, "", "security.protocol=SASL_PLAINTEXT"},
		{"no SASL over TLS", s.secure, "security.protocol=SSL\n" + key + trust, "security.protocol=SASL_SSL"},
		{"SASL where there is none", s.kafka.Bootstrap(), plain, "does not use SASL"},
		{"the wrong mechanism", s.sasl, plain + "sasl.mechanism=SCRAM-SHA-512", "does not enable SCRAM-SHA-512: check sasl.mechanism"},
		{"a wrong password", s.sasl, plain, "password of sasl.jaas.config"}, // this listener has no ann
		{"an untrusted certificate", s.secure, annOverTLS + key, "CA as ssl.truststore.location"},
		{"a name that the certificate lacks", strings.Replace(s.secure, "127.0.0.1", "localhost", 1), annOverTLS + key + trust, "ssl.endpoint.identification.algorithm"},
		{"no client certificate", s.secure, annOverTLS + trust, "ssl.keystore.location"},
		{"a wrong client secret", s.sasl, strings.Replace(oauth, statusSecret, statusSecret+"x", 1), "invalid_client ... is wrong; check clientId and clientSecret"},
		{"a token for another audience", s.sasl, strings.Replace(oauth, `scope="kafka"`, `scope="other"`, 1), "the broker refused the token"},
		{"a closed token endpoint", s.sasl, oauth + endpoint + "=https://" + testenv.FreeAddr(t), "refused; check " + endpoint},
	}
	if testenv.Size(false, true) {
		silent, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer silent.Close()
		mistakes = append(mistakes, mistake{"a silent token endpoint", s.sasl, oauth + endpoint + "=https://" + silent.Addr().String(), "no answer in 6s; check " + endpoint})
	}
	for _, c := range mistakes {
		t.Run(c.name, func(t *testing.T) {
			if line := requireOneLine(t, s.statusAs(t, c.address, c.properties), c.mention); strings.Contains(line, statusSecret) {
				t.Error("the line has the secret")
			}
		})
	}
	t.Run("a wrong password for a JKS trust store", func(t *testing.T) {
		result := run(t, s.statusAs(t, s.secure, annOverTLS+key+"ssl.truststore.location=trust.jks\nssl.truststore.password=wrong"))
		if result.status != 2 || !strings.Contains(result.stderr, "ssl.truststore.password") {
			t.Error(result)
		}
	})
}
