package integration

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// identityProvider is a token endpoint with a private CA. Any client id with statusSecret gets a signed
// JWT for the user of that name. Its audience is the scope that was asked for, and the broker expects "kafka".
type identityProvider struct {
	url string
	// ca is the path of its certificate, and keysURL names the file with the key that checks its tokens.
	ca, keysURL string
	key         *ecdsa.PrivateKey
	issued      atomic.Int32
}

func startIdentityProvider(t *testing.T) *identityProvider {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	dir := t.TempDir()
	keys := filepath.Join(dir, "jwks.json")
	p := &identityProvider{ca: filepath.Join(dir, "ca.pem"), keysURL: "file:" + keys, key: key}
	point, err := key.PublicKey.Bytes()
	must(t, err)
	encode := base64.RawURLEncoding.EncodeToString
	must(t, os.WriteFile(keys, fmt.Appendf(nil, `{"keys":[{"kty":"EC","crv":"P-256","kid":"1","x":%q,"y":%q}]}`, encode(point[1:33]), encode(point[33:])), 0o600))

	server := httptest.NewUnstartedServer(p)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	p.url = server.URL + "/token"
	must(t, os.WriteFile(p.ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	return p
}

// ServeHTTP gives a token for an hour, or for the URL's "life".
func (p *identityProvider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	user, password, _ := r.BasicAuth()
	if password != statusSecret || r.FormValue("grant_type") != "client_credentials" {
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprintf(w, `{"error":"invalid_client","error_description":"%s is wrong"}`, password)
		return
	}
	life, err := time.ParseDuration(r.FormValue("life"))
	if err != nil {
		life = time.Hour
	}
	encode := base64.RawURLEncoding.EncodeToString
	claims := fmt.Appendf(nil, `{"iss":"test","sub":%q,"aud":%q,"iat":%d,"exp":%d}`, user, r.FormValue("scope"), time.Now().Unix(), time.Now().Add(life).Unix())
	signed := encode([]byte(`{"alg":"ES256","kid":"1"}`)) + "." + encode(claims)
	digest := sha256.Sum256([]byte(signed))
	x, y, err := ecdsa.Sign(rand.Reader, p.key, digest[:])
	if err != nil {
		w.WriteHeader(http.StatusInternalServerError)
		return
	}
	p.issued.Add(1)
	signature := append(x.FillBytes(make([]byte, 32)), y.FillBytes(make([]byte, 32))...)
	fmt.Fprintf(w, `{"access_token":"%s.%s","token_type":"Bearer","expires_in":%.0f}`, signed, encode(signature), life.Seconds())
}

// properties returns a client.properties with the given JAAS options.
func (p *identityProvider) properties(options string) string {
	return fmt.Sprintf(`security.protocol=SASL_PLAINTEXT
sasl.mechanism=OAUTHBEARER
sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler
sasl.oauthbearer.token.endpoint.url=%s
sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
  ssl.truststore.type="PEM" ssl.truststore.location=%q \
  %s;
`, p.url, p.ca, options)
}

// login is properties for a user whom the broker accepts.
func (p *identityProvider) login(user string) string {
	return p.properties(fmt.Sprintf(`clientId=%q clientSecret=%q scope="kafka" extension_logicalCluster="lkc-1"`, user, statusSecret))
}

// startGreeter returns the address of a server that greets its clients as SSH does.
func startGreeter(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() {
				defer conn.Close()
				fmt.Fprint(conn, "SSH-2.0-test\r\n")
				_, _ = io.Copy(io.Discard, conn)
			})
		}
	})
	t.Cleanup(func() {
		listener.Close()
		serving.Wait()
	})
	return listener.Addr().String()
}

func writeProperties(t *testing.T, properties string) string {
	path := filepath.Join(t.TempDir(), "client.properties")
	must(t, os.WriteFile(path, []byte(properties), 0o600))
	return path
}
