package integration

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/cluster"
)

func (s *proxySite) checkACLs(t *testing.T) {
	const user, topic = "checker", "guarded"
	own, guest := &statusCase{site: s.statusSite, t: t}, &statusCase{site: s.statusSite, t: t}
	own.logIn("saver")
	own.allow("saver", kadm.OpDescribe, kadm.NewACLs().Topics(topic))
	p := s.newProxy(t, s.sasl, own.login[2:]...).start()
	guest.allow(user, kadm.OpDescribe, kadm.NewACLs().Topics(topic))

	signIn := func(password string) (net.Conn, error) {
		conn := dialRaw(t, p.address)
		_, err := askRaw[*kmsg.SASLHandshakeResponse](conn, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
		must(t, err)
		resp, err := askRaw[*kmsg.SASLAuthenticateResponse](conn, &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte("\x00" + user + "\x00" + password)})
		return conn, cmp.Or(err, kerr.ErrorForCode(resp.ErrorCode))
	}
	if _, err := signIn("wrong"); !errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Errorf("a wrong password gives %v", err)
	}
	if _, err := askRaw[*kmsg.FetchResponse](dialRaw(t, p.address), fetchOf(0, map[string]int64{topic: 0})); err == nil {
		t.Error("a fetch was answered without a sign-in")
	}
	conn, err := signIn(statusSecret)
	must(t, err)
	requireRefusal := func(offset int64) {
		t.Helper()
		if answer := fetchOne(t, conn, topic, offset); answer.ErrorCode != kerr.TopicAuthorizationFailed.Code || len(answer.RecordBatches) > 0 {
			t.Errorf("a user without READ got error code %d and %d bytes", answer.ErrorCode, len(answer.RecordBatches))
		}
	}
	requireRefusal(0)

	read := kadm.NewACLs().Topics(topic)
	guest.allow(user, kadm.OpRead, read)
	must(t, kerr.ErrorForCode(fetchOne(t, conn, topic, 0).ErrorCode))
	_, err = s.admin.DeleteACLs(t.Context(), read)
	must(t, err)
	testenv.Eventually(t, func() error {
		left, err := s.admin.DescribeACLs(t.Context(), read)
		if err == nil && len(left[0].Described) > 0 {
			return errors.New("the broker still has the ACL")
		}
		return err
	})
	requireRefusal(10) // which the proxy has read ahead
	if strings.Contains(p.Output(), statusSecret) {
		t.Error("the proxy has logged a password")
	}
	t.Run("with OAUTHBEARER", s.checkProxyOAuth)
}

// checkProxyOAuth has the proxy and its clients sign in with tokens. The clients are made from
// cluster.Client.Options, as tierlog's own further clients are.
func (s *proxySite) checkProxyOAuth(t *testing.T) {
	const topic = "guarded"
	p := s.newProxy(t, s.sasl, "--command-config", writeProperties(t, s.provider.login("saver"))).start()
	consumer := func(properties string) *kgo.Client {
		first, err := cluster.New(p.address, writeProperties(t, properties))
		must(t, err)
		first.Close()
		client, err := kgo.NewClient(append(first.Options(), kgo.ConsumeTopics(topic), kgo.FetchMaxWait(100*time.Millisecond))...)
		must(t, err)
		t.Cleanup(client.Close)
		return client
	}
	withoutRead := consumer(s.provider.login("checker"))
	if fetches := withoutRead.PollFetches(replayContext(t)); !errors.Is(fetches.Err(), kerr.TopicAuthorizationFailed) || fetches.NumRecords() > 0 {
		t.Errorf("a user without READ got %d records and %v", fetches.NumRecords(), fetches.Err())
	}
	withoutRead.Close()

	before := s.provider.issued.Load()
	client := consumer(s.provider.login("ann") + "sasl.oauthbearer.token.endpoint.url=" + s.provider.url + "?life=3s")
	requireHistory(t, client)
	// The broker ends a session when its token expires, so the client must sign in again with the next.
	testenv.Eventually(t, func() error {
		if tokens := s.provider.issued.Load() - before; tokens < 3 {
			return fmt.Errorf("%d tokens were issued", tokens)
		}
		return nil
	})
	client.SetOffsets(map[string]map[int32]kgo.EpochOffset{topic: {0: {Epoch: -1, Offset: 0}}})
	requireHistory(t, client)
}

// checkRefusedTrim runs twice, since the second run must not take the first one's trim to be under way.
func (s *proxySite) checkRefusedTrim(t *testing.T) {
	s.kafka.CreateTopic(t, "kept", 1)
	s.write(t, testenv.Partition{Topic: "kept"}, 1, 3*time.Hour)
	s.awaitArchived(t, testenv.Partition{Topic: "kept"}, 10)
	succeed(t, s.tierCommand("kept", "--local-retention", "1h"))
	user := &statusCase{site: s.statusSite, t: t}
	user.logIn("saver")
	user.allow("saver", kadm.OpDescribe, kadm.NewACLs().Topics("kept"))
	user.allow("saver", kadm.OpDescribeConfigs, kadm.NewACLs().Topics("kept"))
	for range 2 {
		result := run(t, s.archive.command(append([]string{"offload", "--broker-config", s.kafka.Brokers[0].Config, "--topics", "kept"}, user.login...)...))
		if result.status != 3 || !strings.Contains(result.stderr, "lacks DELETE") {
			t.Errorf("want exit status 3 and the missing right: %s", result)
		}
	}
	if listed := run(t, s.tierCommand("kept")); !strings.Contains(listed.stderr, "past their time") {
		t.Errorf("the listing does not warn of the late trim: %s", listed)
	}
}

func (s *proxySite) checkProxyTLS(t *testing.T) {
	store, err := os.ReadFile(filepath.Join(s.keys, "key.p12"))
	must(t, err)
	key, certificate, err := pkcs12.Decode(store, statusSecret)
	must(t, err)
	keyBytes, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	write := func(name, content string) string {
		must(t, os.WriteFile(filepath.Join(s.keys, name), []byte(content), 0o600))
		return filepath.Join(s.keys, name)
	}
	stores := fmt.Sprintf("ssl.truststore.location=%s/trust.p12\nssl.truststore.password=%s\nssl.keystore.location=%[1]s/key.p12\nssl.keystore.password=%[2]s\n", s.keys, statusSecret)
	shared := run(t, s.newProxy(t, s.secure, "--command-config", write("shared.properties", stores+"security.protocol=SSL\n")).command())
	if shared.status != 2 || !strings.Contains(shared.stderr, "--allow-shared-identity") {
		t.Errorf("a certificate that all clients would share must be refused: %s", shared)
	}

	p := s.newProxy(t, s.secure, "--tls-cert", filepath.Join(s.keys, "trust.pem"),
		"--tls-key", write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes}))),
		"--command-config", write("proxy.properties", stores+"security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\n"+
			"sasl.jaas.config=a.LoginModule required username=\"ann\" password=\""+statusSecret+"\";\n")).start()
	roots := x509.NewCertPool()
	roots.AddCert(certificate)
	client := s.kafka.Client(t, kgo.SeedBrokers(p.address), kgo.DialTLSConfig(&tls.Config{RootCAs: roots}),
		kgo.SASL(scram.Auth{User: "ann", Pass: statusSecret}.AsSha512Mechanism()), kgo.ConsumeTopics("waiting"))
	requireHistory(t, client)
}

// requireHistory reads the records of tierHistories, which only the archive has.
func requireHistory(t *testing.T, client *kgo.Client) {
	t.Helper()
	for next := int64(0); next < historyEnd; {
		fetches := client.PollFetches(replayContext(t))
		must(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			if r.Offset != next {
				t.Fatalf("offset %d came in place of %d", r.Offset, next)
			}
			next++
		}
	}
}
