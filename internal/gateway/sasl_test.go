package gateway

import (
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/tierlog/tierlog/integration/testenv"
)

// testUsers is saved as a Windows editor would. One has hashes, and the other a password.
func testUsers(t testing.TB) func() *Users {
	hashes, err := HashPassword("sécret")
	must(t, err)
	users, err := ReadUsers(strings.NewReader("\ufeffusers:\r\n"+
		"- {name: 'a=l,ice', scram: ["+strings.Join(hashes, ", ")+"], topics: [ord.*, codec]}\r\n\r\n"+
		"- {name: bob, password: 0123}\r\n"), nil)
	must(t, err)
	return func() *Users { return users }
}

func mechanisms(name, password string) []sasl.Mechanism {
	auth := scram.Auth{User: name, Pass: password}
	return []sasl.Mechanism{plain.Auth{User: name, Pass: password}.AsMechanism(), auth.AsSha256Mechanism(), auth.AsSha512Mechanism()}
}

func (w rawClient) token(token string) *kmsg.SASLAuthenticateResponse {
	return w.ask(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(token)}).(*kmsg.SASLAuthenticateResponse)
}

func (w rawClient) begin(mechanism string) rawClient {
	w.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism})
	return w
}

func (w rawClient) signIn(name, password string) rawClient {
	must(w.t, kerr.ErrorForCode(w.begin("PLAIN").token("\x00"+name+"\x00"+password).ErrorCode))
	return w
}

func TestEachMechanismReadsOverTLSAfterEitherHandshake(t *testing.T) {
	t.Parallel()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	certificate, err := x509.ParseCertificate(der)
	must(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(certificate)
	s := newSite(t, Options{Users: testUsers(t), TLS: &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}})
	s.dial().send(encode(&kmsg.ApiVersionsRequest{})).isClosed("plain text")
	for handshake := range int16(2) {
		limits := kversion.Stable()
		limits.SetMaxKeyVersion(kmsg.SASLHandshake.Int16(), handshake)
		for _, mechanism := range mechanisms("a=l,ice", "sécret") {
			s.readsOrders(kgo.SASL(mechanism), kgo.MaxVersions(limits), kgo.DialTLSConfig(&tls.Config{RootCAs: roots}))
		}
	}
	s.awaitMetric("auth_failures_total 0")
}

func TestAnUnknownUserLooksLikeAWrongPassword(t *testing.T) {
	t.Parallel()
	s := newSite(t, Options{Users: testUsers(t)})
	for _, name := range []string{"bob", "nobody"} {
		for _, mechanism := range mechanisms(name, "sécret") {
			session, token, err := mechanism.Authenticate(context.Background(), "")
			must(t, err)
			w := s.dial().begin(mechanism.Name())
			resp := w.token(string(token))
			if mechanism.Name() != "PLAIN" {
				salt := regexp.MustCompile(`,s=.{44},i=4096$`)
				again := s.dial().begin(mechanism.Name()).token(string(token))
				if first := salt.Find(resp.SASLAuthBytes); first == nil || string(first) != string(salt.Find(again.SASLAuthBytes)) {
					t.Fatalf("%s is challenged with %q, then %q", name, resp.SASLAuthBytes, again.SASLAuthBytes)
				}
				_, token, err = session.Challenge(resp.SASLAuthBytes)
				must(t, err)
				resp = w.token(string(token))
			}
			if resp.ErrorCode != kerr.SaslAuthenticationFailed.Code || *resp.ErrorMessage != errCredentials.Error() || len(resp.SASLAuthBytes) > 0 {
				t.Errorf("%s by %s: got %+v", name, mechanism.Name(), resp)
			}
			w.isClosed("after a failure")
		}
	}
	s.awaitMetric("auth_failures_total 6")
	if s.log.count(`refused a sign-in.*client=127.0.0.1:.*user=bob`) != 3 || s.log.count("refused a sign-in") != 6 || s.log.count("nobody|sécret") > 0 {
		t.Errorf("the log is %q", s.log.lines)
	}
	for _, w := range []rawClient{s.dial(), s.dial().begin("PLAIN")} {
		if w.token("a=l,ice\x00bob\x000123").ErrorCode == 0 {
			t.Error("bob may act as another")
		}
	}
	w := s.dial()
	if resp := w.ask(&kmsg.SASLHandshakeRequest{Mechanism: "GSSAPI"}).(*kmsg.SASLHandshakeResponse); resp.ErrorCode != kerr.UnsupportedSaslMechanism.Code {
		t.Errorf("got %+v", resp)
	}
	w.isClosed("an unknown mechanism")
}

func TestOldLibrdkafkaSignsInThoughItRepeatsItsNonce(t *testing.T) {
	t.Parallel()
	s := newSite(t, Options{Users: testUsers(t)})
	mac := func(key []byte, text string) []byte {
		h := hmac.New(sha256.New, key)
		h.Write([]byte(text))
		return h.Sum(nil)
	}
	for _, c := range []struct {
		name, password, prefix string
		accepted               bool
	}{{"bob", "0123", "mine", true}, {"bob", "wrong", "mine", false}, {"nobody", "0123", "mine", false}, {"bob", "0123", "other", false}} {
		w, first := s.dial().begin("SCRAM-SHA-256"), "n="+c.name+",r=mine"
		challenge := string(w.token("n,," + first).SASLAuthBytes)
		fields := strings.Split(challenge, ",")
		salt, err := base64.StdEncoding.DecodeString(fields[1][2:])
		must(t, err)
		salted, err := pbkdf2.Key(sha256.New, c.password, salt, 4096, sha256.Size)
		must(t, err)
		final := "c=biws,r=" + c.prefix + fields[0][2:]
		signed, proof := first+","+challenge+","+final, mac(salted, "Client Key")
		stored := sha256.Sum256(proof)
		subtle.XORBytes(proof, proof, mac(stored[:], signed))
		resp := w.token(final + ",p=" + base64.StdEncoding.EncodeToString(proof))
		want := "v=" + base64.StdEncoding.EncodeToString(mac(mac(salted, "Server Key"), signed))
		if (resp.ErrorCode == 0) != c.accepted || (string(resp.SASLAuthBytes) == want) != c.accepted {
			t.Errorf("%+v: got %+v", c, resp)
		}
	}
}

func TestAStrangerHasLittleRoomAndLittleTime(t *testing.T) {
	t.Parallel()
	s := newSite(t, Options{Users: testUsers(t), LoginTimeout: time.Hour})
	large := &kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: strings.Repeat("x", 5000)}
	s.dial().send(encode(large)).isClosed("a large request")
	s.dial().signIn("bob", "0123").ask(large)
	newSite(t, Options{Users: s.opts.Users, LoginTimeout: 50 * time.Millisecond}).dial().isClosed("no login")
}

// everyRequest gives each advertised version of each request.
func everyRequest(topic string) (requests []kmsg.Request) {
	for _, api := range supportedAPIs() {
		requests = append(requests, testenv.Requests(api.ApiKey, api.MinVersion, api.MaxVersion, topic)...)
	}
	return requests
}

func isLogin(req kmsg.Request) bool {
	key := kmsg.Key(req.Key())
	return key == kmsg.ApiVersions || key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate
}

func TestNoRequestIsAnsweredBeforeAuthentication(t *testing.T) {
	t.Parallel()
	s := newSite(t, Options{Users: testUsers(t)})
	for _, req := range everyRequest("orders") {
		if isLogin(req) {
			continue
		}
		halfway := s.dial().begin("SCRAM-SHA-256")
		halfway.token("n,,n=bob,r=nonce")
		for _, w := range []rawClient{s.dial(), halfway} {
			w.send(encode(req)).isClosed(fmt.Sprintf("%T", req))
			w.Close()
		}
	}
}

func TestNoRequestTellsAForbiddenTopicFromAnAbsentOne(t *testing.T) {
	t.Parallel()
	s := newSite(t, Options{Users: testUsers(t)})
	w := s.dial().signIn("a=l,ice", "sécret")
	absent := everyRequest("codec-none")
	for i, req := range everyRequest("codec-gzip") {
		if isLogin(req) {
			continue
		}
		got, other := string(w.ask(req).AppendTo(nil)), string(w.ask(absent[i]).AppendTo(nil))
		if strings.ReplaceAll(got, "codec-gzip", "codec-none") != other {
			t.Errorf("%T v%d: %q for a topic that exists, and %q for none", req, req.GetVersion(), got, other)
		}
		if strings.Contains(got, "codec-gzip") && !strings.Contains(got, "\x00\x1d") {
			t.Errorf("%T v%d: no TOPIC_AUTHORIZATION_FAILED in %q", req, req.GetVersion(), got)
		}
	}
	same(t, w.metadata(12), "orders/3/0")
	same(t, w.metadata(12, named("codec-gzip"), named("ordinary")), "codec-gzip/0/29", "ordinary/0/3")
	if p := w.ask(fetchOf("codec-gzip", 0, 0)).(*kmsg.FetchResponse).Topics[0].Partitions[0]; p.ErrorCode != 29 || len(p.RecordBatches) > 0 {
		t.Errorf("got %+v", p)
	}
	bob := s.dial().signIn("bob", "0123")
	same(t, bob.metadata(0))
	id := w.ask(&kmsg.MetadataRequest{Version: 12}).(*kmsg.MetadataResponse).Topics[0].TopicID
	same(t, bob.metadata(12, kmsg.MetadataRequestTopic{TopicID: id}), "/0/100")
}

func TestSignInsReadsAndRefusalsAreLoggedOnceForAConnection(t *testing.T) {
	t.Parallel()
	s := newSite(t, Options{Users: testUsers(t)})
	for range 2 {
		w := s.dial().signIn("a=l,ice", "sécret")
		for range 3 {
			w.ask(fetchOf("orders", 0, 5000))
			w.ask(fetchOf("codec-gzip", 0, 0))
			w.metadata(12)
		}
	}
	const who = ` client=127.0.0.1:\d+ user="a=l,ice" `
	for _, line := range []string{`signed in"` + who + "mechanism=PLAIN", `reads a topic"` + who + "topic=orders", `refused access to a topic"` + who + "topic=codec-gzip"} {
		if n := s.log.count(line); n != 2 {
			t.Errorf("%d lines match %s in %q", n, line, s.log.lines)
		}
	}
}

func TestOpenConnectionsFollowTheUsersFile(t *testing.T) {
	t.Parallel()
	var current atomic.Pointer[Users]
	load := func(entries string) {
		users, err := ReadUsers(strings.NewReader("users: ["+entries+"]"), current.Load())
		must(t, err)
		current.Store(users)
	}
	load("{name: narrowed, password: a, topics: [orders]}, {name: removed, password: b}, {name: changed, password: c}")
	s := newSite(t, Options{Users: current.Load})
	narrowed, removed, changed := s.dial().signIn("narrowed", "a"), s.dial().signIn("removed", "b"), s.dial().signIn("changed", "c")
	same(t, narrowed.metadata(12, named("orders")), "orders/3/0")
	load("{name: narrowed, password: a}, {name: changed, password: d}")
	same(t, narrowed.metadata(12, named("orders")), "orders/0/29")
	removed.send(encode(&kmsg.MetadataRequest{})).isClosed("a removed user")
	changed.send(encode(&kmsg.MetadataRequest{})).isClosed("a changed password")
	last := s.dial().signIn("changed", "d")
	load("")
	last.send(encode(&kmsg.MetadataRequest{})).isClosed("no user is left")
}

func TestPatternsThatMatchLessThanTheySeemToAreWarnedOf(t *testing.T) {
	t.Parallel()
	for topics, want := range map[string]int{``: 1, `pay-*, "a, b"`: 2, `"pay-.*", 'a\d*', "b{1,2}", "[a-z]*"`: 0} {
		users, err := ReadUsers(strings.NewReader("users: [{name: a, password: b, topics: ["+topics+"]}]"), nil)
		must(t, err)
		if got := users.Warnings(); len(got) != want {
			t.Errorf("%s: %q", topics, got)
		}
	}
}

func TestAWrongUsersFileNamesTheCauseButNoPassword(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"":                                  "no users",
		"users: [{name: a}]":                `"a" has no password`,
		"users: [{name: a, scram: [hush]}]": "not a whole hash",
		"users: [{name: a, password: b, scram: [hush]}]":              "both",
		"users: [{name: a, password: SCRAM-SHA-256$hush}]":            "under scram",
		"users: [{password: hush}]":                                   "no name",
		"users:\n- {name: a, password:hush}":                          "line 2",
		"users: [{name: a, password: *hush}]":                         "not understood",
		"users: [{name: a, password: hush, topics: ['*']}]":           "regular expressions",
		"users: [{name: a, password: hush, topics: ['a)|(b']}]":       "regular expressions",
		"users: [{name: a, password: hush}, {name: a, password: b}]":  "twice",
		"users: [{name: a, password: hush}]\n---\nusers: [{name: b}]": "more than one",
	} {
		if _, err := ReadUsers(strings.NewReader(text), nil); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
