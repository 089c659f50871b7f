package cluster

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/oauth2"
)

// firstMessage returns what the client would send to the broker at address.
func firstMessage(t *testing.T, c *Client, address string) (string, error) {
	_, message, err := c.security.sasl.Authenticate(t.Context(), address)
	return string(message), err
}

func TestOAuthSettingsAsUsersWriteThem(t *testing.T) {
	// The token repeats the request.
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, password, _ := r.BasicAuth()
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token": "%s:%s %s"}`, id, password, body)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	ca := writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	trust := fmt.Sprintf(` ssl.truststore.type=PEM ssl.truststore.location="%s" `, ca)
	endpoint := "sasl.oauthbearer.token.endpoint.url=" + server.URL
	const user, grant = `clientId="id" clientSecret="` + secret + `"`, "grant_type=client_credentials"

	for name, c := range map[string]struct{ properties, want string }{
		"Kafka 3":     {saslProperties("oauthbearer", user+trust+`scope="a b"`, endpoint), "id:" + secret + " " + grant + "&scope=a+b"},
		"URL-encoded": {saslProperties(oauthMechanism, user+trust, endpoint, "sasl.oauthbearer.header.urlencode=true"), "id:s3cr3t%2B%2F+pw " + grant},
		"Kafka 4.1, whose properties win": {
			saslProperties(oauthMechanism, user+trust+"scope=old", endpoint, "sasl.oauthbearer.client.credentials.client.id=new",
				"sasl.oauthbearer.client.credentials.client.secret=newer", "sasl.oauthbearer.scope=newest",
				"sasl.oauthbearer.jwt.retriever.class=org.apache.kafka.common.security.oauthbearer.ClientCredentialsJwtRetriever"),
			"new:newer " + grant + "&scope=newest",
		},
		"Confluent Cloud": {
			saslProperties(oauthMechanism, trust+"\\\r\n clientId='id' scope='' clientSecret='pw' \\\r\n extension_logicalCluster='lkc-1' extension_identityPoolId='pool-A'", endpoint),
			"id:pw " + grant + "\x01identityPoolId=pool-A\x01logicalCluster=lkc-1",
		},
		"Strimzi": {
			saslProperties(oauthMechanism, strings.ReplaceAll(trust, "ssl.", "oauth.ssl.")+`oauth.token.endpoint.uri="`+server.URL+
				`" oauth.client.id="id" oauth.client.secret="pw" oauth.scope="a" oauth.audience="kafka" oauth.sasl.extension.poolId="p"`),
			"id:pw audience=kafka&" + grant + "&scope=a\x01poolId=p",
		},
	} {
		got, err := firstMessage(t, clientWith(t, c.properties), "")
		if want := "n,,\x01auth=Bearer " + c.want + "\x01\x01"; got != want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, want)
		}
	}

	_, err := firstMessage(t, clientWith(t, saslProperties(oauthMechanism, user, endpoint, "ssl.truststore.type=PEM", "ssl.truststore.location="+ca)), "")
	requireMention(t, err, "ssl.truststore.location in sasl.jaas.config")
}

func TestATokenEndpointsRefusalNamesTheSetting(t *testing.T) {
	for _, c := range []struct {
		status        int
		body, mention string
		temporary     bool
	}{
		{401, `{"error": "invalid_client", "error_description": "not\r\n` + secret + `"}`, "401 invalid_client not ...; check clientId and clientSecret", false},
		{400, `{"error": "invalid_scope"}`, "check scope", false},
		{404, "<html>\n" + secret, "404 Not Found; check sasl.oauthbearer.token.endpoint.url", false},
		{307, "", "307 Temporary Redirect", false},
		{503, "", "503 Service Unavailable", true},
		{200, "<html>\n" + secret, "check sasl.oauthbearer.token.endpoint.url", true},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(c.status)
			fmt.Fprint(w, c.body)
		}))
		client := clientWith(t, saslProperties(oauthMechanism, `clientId=id scope=a clientSecret="`+secret+`"`, "sasl.oauthbearer.token.endpoint.url="+server.URL+"?key=s3cr3t"))
		_, err := firstMessage(t, client, "")
		server.Close()
		requireMention(t, err, c.mention)
		if failure, ok := errors.AsType[*credentialError](err); !ok || failure.Temporary() != c.temporary {
			t.Errorf("%v: want temporary to be %t", err, c.temporary)
		}
	}
}

func TestATokenIsSharedAndRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var requests int
		var outage error
		o := &oauthBearer{fetch: func(ctx context.Context) (token, error) {
			if ctx.Err() != nil {
				return token{}, errors.New("interrupted")
			}
			requests++
			return token{fmt.Sprint("token", requests), time.Now(), time.Now().Add(100 * time.Second)}, outage
		}}
		start := time.Now()
		at := func(second time.Duration, want string, wantRequests int) {
			t.Helper()
			time.Sleep(time.Until(start.Add(second * time.Second)))
			var connections sync.WaitGroup
			for range 5 {
				connections.Go(func() {
					if _, message, err := o.Authenticate(t.Context(), ""); !strings.Contains(fmt.Sprint(string(message), err), want) {
						t.Errorf("at %d s: got %q, %v; want %s", second, message, err, want)
					}
				})
			}
			connections.Wait()
			if requests != wantRequests {
				t.Fatalf("at %d s: %d requests, want %d", second, requests, wantRequests)
			}
		}
		closed, cancel := context.WithCancel(t.Context())
		cancel()
		if _, _, err := o.Authenticate(closed, ""); !errors.Is(err, context.Canceled) {
			t.Errorf("a closed client got %v", err)
		}
		at(0, "token1", 1)
		at(79, "token1", 1)
		at(80, "token2", 2)
		outage = errors.New("outage")
		at(160, "token2", 3)
		at(179, "token2", 4)
		at(180, "outage", 5)
		outage = nil
		at(181, "token6", 6)

		session, _, _ := o.Authenticate(t.Context(), "")
		if _, _, err := session.Challenge([]byte(`{"status":"invalid_token"}`)); err != nil {
			t.Fatal(err)
		}
		at(190, "token6", 6)
		at(191, "token7", 7)
	})
}

func TestATokenExpiresAtTheEarlierOfItsTimes(t *testing.T) {
	now := time.Unix(1000, 0)
	jwt := func(exp int) string {
		return "e30." + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp":%d}`, exp)) + ".c2ln"
	}
	for _, c := range []struct {
		answer oauth2.Token
		want   int64
	}{
		{oauth2.Token{AccessToken: "opaque"}, 1060},
		{oauth2.Token{AccessToken: "not.a.jwt", Expiry: time.Unix(1300, 0)}, 1300},
		{oauth2.Token{AccessToken: jwt(1200)}, 1200},
		{oauth2.Token{AccessToken: jwt(1200), Expiry: time.Unix(1300, 0)}, 1200},
		{oauth2.Token{AccessToken: jwt(1400), Expiry: time.Unix(1300, 0)}, 1300},
		{oauth2.Token{AccessToken: jwt(900), Expiry: time.Unix(1300, 0)}, 1300},
	} {
		if got := expiryOf(&c.answer, now).Unix(); got != c.want {
			t.Errorf("%+v expires at %d, want %d", c.answer, got, c.want)
		}
	}
}
