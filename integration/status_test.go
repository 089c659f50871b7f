package integration

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/filesystem"
)

const statusSecret = "s3cr3t-pw"

// allowedOAuthURLs is the system property without which Kafka reads no token endpoint or key set.
const allowedOAuthURLs = "org.apache.kafka.sasl.oauthbearer.allowed.urls"

// statusSite is one broker and its archive. The broker has an authorizer, Kafka's
// own tiered storage, a listener that wants SASL, and one that also wants a
// client's certificate.
type statusSite struct {
	kafka        *testenv.Kafka
	admin        *kadm.Client
	archive      archive
	secure, keys string
	// sasl is the listener for the users whose rights a test sets.
	sasl string
	// provider issues the tokens that the sasl listener accepts.
	provider *identityProvider
	// beforeTruncation has 10 records of case-truncated, of which the broker lost 5.
	beforeTruncation archive
}

func TestStatusAndSnapshotsOnARealBroker(t *testing.T) {
	t.Parallel()
	// After one read from remote storage, this quota makes every other come back empty.
	s := startStatusSite(t, "remote.log.manager.fetch.max.bytes.per.second=1\nremote.log.manager.fetch.quota.window.size.seconds=60\n")
	produce := func(client *kgo.Client, topic string, ages ...time.Duration) {
		for _, age := range ages {
			must(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte("v"), Timestamp: time.Now().Add(-age)}).FirstErr())
		}
	}
	const hour = time.Hour
	producer := s.kafka.Client(t)
	for _, topic := range []string{"safe", "lagging", "gapped", "slow", "ledger", "unarchived"} {
		s.kafka.CreateTopic(t, topic, 1)
	}
	s.kafka.CreateTopic(t, "doomed", 2, "retention.ms=864000000", "max.message.bytes=4096")
	for _, topic := range []string{"safe", "lagging", "gapped", "slow", "doomed"} {
		produce(producer, topic, 30*hour, 26*hour, 20*hour)
	}
	transactor := s.kafka.Client(t, kgo.TransactionalID("ledger"))
	must(t, transactor.BeginTransaction())
	produce(transactor, "ledger", 30*hour)
	must(t, transactor.EndTransaction(t.Context(), kgo.TryCommit))
	for topic, offset := range map[string]int64{"safe": 2, "slow": 1, "ledger": 1, "doomed": 2} {
		var offsets kadm.Offsets
		offsets.Add(kadm.Offset{Topic: topic, At: offset, LeaderEpoch: -1, Metadata: "at " + topic})
		testenv.Eventually(t, func() error { return s.admin.CommitAllOffsets(t.Context(), "readers", offsets) })
	}
	s.offload(t, ".*")
	produce(producer, "safe", 11*hour)
	produce(producer, "lagging", 13*hour, 0)
	produce(producer, "gapped", 0, 0, 0)
	var cut kadm.Offsets
	cut.AddOffset("gapped", 0, 5, -1)
	deleted, err := s.admin.DeleteRecords(t.Context(), cut)
	must(t, err)
	must(t, deleted.Error())

	t.Run("each verdict", s.checkVerdicts)
	t.Run("TLS and SASL", s.checkSecurity)
	t.Run("signing in", s.checkSignIn)
	t.Run("mistakes in signing in", s.checkSignInMistakes)
	t.Run("snapshots outlive their topic", s.checkSnapshots)
	t.Run("another cluster's archive is refused", func(t *testing.T) {
		other := newDirArchive(t)
		succeed(t, other.command("offload", "--topics", "empty", "--log-dir", filepath.Join(testenv.Fixture(t, "4.1.1"), "broker")))
		requireOneLine(t, other.command("status", "--bootstrap-server", s.kafka.Bootstrap()), "another cluster")
	})
	s.checkMissingEvidence(t)
}

func startStatusSite(t *testing.T, moreProperties string) *statusSite {
	remote := t.TempDir() // made before the broker, so that it is removed after the broker ends
	s := &statusSite{archive: newDirArchive(t), secure: testenv.FreeAddr(t), sasl: testenv.FreeAddr(t), keys: t.TempDir(), provider: startIdentityProvider(t)}
	s.kafka = testenv.StartKafka(t, testenv.KafkaOptions{
		Properties:       map[string]string{"replica.high.watermark.checkpoint.interval.ms": "100"},
		SystemProperties: map[string]string{allowedOAuthURLs: s.provider.keysURL},
	})
	for _, args := range []string{
		"-genkeypair -keyalg EC -dname CN=test -ext san=ip:127.0.0.1 -ext bc:c -keystore key.p12",
		"-exportcert -rfc -keystore key.p12 -file trust.pem",
		"-importcert -file trust.pem -keystore trust.p12",
		"-importcert -file trust.pem -keystore trust.jks -storetype JKS",
		"-importkeystore -srckeystore key.p12 -srcstorepass " + statusSecret + " -destkeystore key.jks -deststoretype JKS",
	} {
		s.keytool(t, args)
	}

	// The listeners' addresses are known only now. A later line overrides an earlier.
	broker := s.kafka.Brokers[0]
	s.stopAndTruncate(t)
	config, err := os.ReadFile(broker.Config)
	must(t, err)
	config = []byte(strings.Replace(string(config), "\nlisteners=", "\nlisteners=SASL_SSL://"+s.secure+",SASL_PLAINTEXT://"+s.sasl+",", 1))
	must(t, os.WriteFile(broker.Config, fmt.Appendf(config, `
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL,SASL_PLAINTEXT:SASL_PLAINTEXT
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_ann="%[1]s";
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl_ssl.ssl.client.auth=required
ssl.keystore.location=%[2]s/key.p12
ssl.keystore.password=%[1]s
ssl.truststore.location=%[2]s/trust.jks
ssl.truststore.password=%[1]s

listener.name.sasl_plaintext.sasl.enabled.mechanisms=PLAIN,OAUTHBEARER
listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;
listener.name.sasl_plaintext.oauthbearer.sasl.server.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler
listener.name.sasl_plaintext.oauthbearer.connections.max.reauth.ms=3600000
sasl.oauthbearer.jwks.endpoint.url=%[5]s
sasl.oauthbearer.expected.audience=kafka
sasl.oauthbearer.expected.issuer=test
listener.name.sasl_plaintext.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_checker="%[1]s" user_saver="%[1]s";
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:ann

share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
share.coordinator.state.topic.num.partitions=1

remote.log.storage.system.enable=true
remote.log.storage.manager.class.name=org.apache.kafka.server.log.remote.storage.LocalTieredStorage
rsm.config.dir=%[3]s
remote.log.metadata.manager.listener.name=PLAINTEXT
rlmm.config.remote.log.metadata.topic.replication.factor=1
rlmm.config.remote.log.metadata.topic.min.isr=1
rlmm.config.remote.log.metadata.topic.num.partitions=1
remote.log.manager.task.interval.ms=300
log.initial.task.delay.ms=300
log.retention.check.interval.ms=300
%[4]s`, statusSecret, s.keys, remote, moreProperties, s.provider.keysURL), 0o600))
	broker.Start()
	s.admin = s.kafka.Admin(t)
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		altered, err := s.admin.AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: "ann", Mechanism: mechanism, Iterations: 4096, Password: statusSecret}})
		must(t, err)
		must(t, altered.Error())
	}
	return s
}

func (s *statusSite) keytool(t *testing.T, args string) {
	keytool := exec.Command("keytool", strings.Fields(args+" -J-XX:TieredStopAtLevel=1 -noprompt -storepass "+statusSecret)...)
	keytool.Dir = s.keys
	succeed(t, keytool)
}

func (s *statusSite) offload(t *testing.T, topics string) {
	succeed(t, s.archive.command("offload", "--broker-config", s.kafka.Brokers[0].Config, "--max-lag", "0s",
		"--topics", topics, "--exclude", "unarchived|case-.*", "--bootstrap-server", s.kafka.Bootstrap()))
}

func (s *statusSite) checkVerdicts(t *testing.T) {
	status := func(args ...string) outcome {
		return run(t, s.archive.command(append([]string{"status", "--exclude", "case-.*", "--bootstrap-server", s.kafka.Bootstrap()}, args...)...))
	}
	for _, source := range [][]string{nil, {"--broker-config", s.kafka.Brokers[0].Config}} {
		result := status(append(source, "--check-retention", "1d", "--json")...)
		var report struct {
			Partitions []struct {
				Topic string
				Lag   struct{ Offsets, Seconds float64 }
			}
			Retention struct {
				Safe    bool
				Reasons []struct{ Kind, Partition, Group string }
			}
		}
		must(t, json.Unmarshal([]byte(result.stdout), &report))
		const want = "[{gap gapped-0 } {lag lagging-0 } {group slow-0 readers} {never-archived unarchived-0 }]"
		if got := fmt.Sprint(report.Retention.Reasons); result.status != 3 || report.Retention.Safe || got != want {
			t.Errorf("reasons %s, want %s\n%s", got, want, result)
		}
		for _, p := range report.Partitions {
			if p.Topic == "lagging" && (p.Lag.Offsets != 2 || int(p.Lag.Seconds/3600) != 13) {
				t.Errorf("lag %+v, want 2 offsets and 13 hours", p.Lag)
			}
		}
	}
	for _, c := range []struct {
		args, words string
		status      int
	}{
		{"--check-retention 1d", "No, it is not safe to cut retention to 1d", 3},
		{"--check-retention 1d --topic safe", "Yes, it is safe", 0},
		{"--check-retention 2d --topics slow|lagging", "Yes, it is safe", 0},
		// All that the group has left is a marker, which is older than this.
		{"--check-retention 1ms --topic ledger", "Yes, it is safe", 0},
		{"--topic gapped", "gap 3-4 (not yet recorded)", 3},
		{"--topic unarchived", "never archived", 0},
	} {
		result := status(strings.Fields(c.args)...)
		if t.Log(result.stdout); result.status != c.status || !strings.Contains(result.stdout, c.words) {
			t.Errorf("want status %d and %q; got\n%s", c.status, c.words, result)
		}
	}
	requireOneLine(t, s.archive.command("status", "--bootstrap-server", s.kafka.Bootstrap(), "--check-retention", "1d", "--topic", "typo"), "no such topic")
}

func (s *statusSite) checkSecurity(t *testing.T) {
	store, err := os.ReadFile(filepath.Join(s.keys, "key.p12"))
	must(t, err)
	key, certificate, err := pkcs12.Decode(store, statusSecret)
	must(t, err)
	encrypted, err := pkcs8.MarshalPrivateKey(key, []byte(statusSecret), nil)
	must(t, err)
	inline := func(kind string, der []byte) string {
		return strings.ReplaceAll(string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})), "\n", " \\\n  ") + "\n\n"
	}
	stores := func(extension string) string {
		return fmt.Sprintf("ssl.truststore.location=trust.%s\nssl.truststore.password=%s\nssl.keystore.location=key.%[1]s\nssl.keystore.password=%[2]s\n", extension, statusSecret)
	}
	login := func(mechanism, password string) string {
		return "security.protocol=sasl_ssl\nsasl.mechanism=" + mechanism + "\nsasl.jaas.config=a.LoginModule required \\\n  username=\"ann\" password=\"" + password + "\";\n"
	}
	const anyName = "ssl.endpoint.identification.algorithm=\n"
	plain, byName := login("PLAIN", statusSecret), strings.Replace(s.secure, "127.0.0.1", "localhost", 1)
	for _, c := range []struct{ name, address, properties, refusal string }{
		{"PLAIN and PKCS12", s.secure, plain + stores("p12"), ""},
		{"SCRAM and JKS, saved on Windows", s.secure, "\ufeff" + strings.ReplaceAll(login("SCRAM-SHA-256", statusSecret)+stores("jks"), "\n", "\r\n"), ""},
		{"SCRAM and PEM", s.secure, login("SCRAM-SHA-512", statusSecret) + "ssl.truststore.type=PEM\nssl.truststore.location=trust.pem\nssl.key.password=" + statusSecret +
			"\nssl.keystore.key=" + inline("ENCRYPTED PRIVATE KEY", encrypted) + "ssl.keystore.certificate.chain=" + inline("CERTIFICATE", certificate.Raw), ""},
		{"the name is checked", byName, plain + stores("p12"), "certificate"},
		{"the name is waived", byName, plain + stores("p12") + anyName, ""},
		{"trust is not waived with it", s.secure, plain + stores("p12") + anyName + "ssl.truststore.location=\n", "unknown authority"},
		{"a wrong password", s.secure, login("PLAIN", statusSecret+"x") + stores("p12"), "SASL_AUTHENTICATION_FAILED"},
		{"a wrong store password", s.secure, plain + stores("jks") + "ssl.keystore.password=" + statusSecret + "x", "ssl.keystore.password"},
		{"Kerberos", s.secure, login("GSSAPI", statusSecret), "sasl.mechanism"},
		{"no TLS", s.secure, "", "--command-config"},
	} {
		must(t, os.WriteFile(filepath.Join(s.keys, "client.properties"), []byte(c.properties), 0o600))
		cmd := s.archive.command("status", "--topic", "safe", "--check-retention", "1d", "--bootstrap-server", c.address, "--command-config", "client.properties")
		cmd.Dir = s.keys
		result := run(t, cmd)
		t.Log(c.name, result.stderr)
		if (result.status == 0) != (c.refusal == "") || !strings.Contains(result.stderr, c.refusal) ||
			strings.Count(result.stderr, "\n") > 1 || strings.Contains(result.stderr, statusSecret) {
			t.Errorf("%s: want refusal %q, in one line and without the secret; got\n%s", c.name, c.refusal, result)
		}
	}
}

func (s *statusSite) checkSnapshots(t *testing.T) {
	b, err := filesystem.New(s.archive.location)
	must(t, err)
	stored, err := tier.Open(t.Context(), b, tier.Options{})
	must(t, err)
	defer stored.Close()
	old, err := stored.Topic(t.Context(), "doomed")
	must(t, err)
	_, err = s.admin.DeleteTopics(t.Context(), "doomed")
	must(t, err)
	testenv.Eventually(t, func() error {
		if offsets, err := s.admin.FetchOffsets(t.Context(), "readers"); err != nil || len(offsets["doomed"]) > 0 {
			return fmt.Errorf("the offsets are not wiped yet: %v, %w", offsets, err)
		}
		return nil
	})
	// The gap in another topic would give each offload exit status 3.
	s.offload(t, "doomed|slow")
	s.kafka.CreateTopic(t, "doomed", 1)
	s.offload(t, "doomed|slow")

	got, err := stored.LatestSnapshot(t.Context(), "doomed", old.Current, time.Time{})
	must(t, err)
	want := tier.Snapshot{
		Time: got.Time, Topic: "doomed", TopicID: old.Current, Partitions: 2, ReplicationFactor: 1,
		Configs:    map[string]string{"retention.ms": "864000000", "max.message.bytes": "4096"},
		Effective:  map[string]string{"cleanup.policy": "delete", "retention.ms": "864000000", "retention.bytes": "-1"},
		Groups:     map[string]map[int32]tier.GroupOffset{"readers": {0: {Offset: 2, Metadata: "at doomed"}}},
		EndOffsets: map[int32]int64{0: 3, 1: 0},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the deleted topic's snapshot is\n%+v, want\n%+v", got, want)
	}
	now, err := stored.Topic(t.Context(), "doomed")
	must(t, err)
	if slices.Contains([]string{"", old.Current}, now.Current) {
		t.Errorf("the bare name does not mean the new history: %+v", now)
	}
	// This topic did not change after the first offload.
	if files, _ := filepath.Glob(filepath.Join(s.archive.location, "topics/slow/*/snapshots/*/*.json")); len(files) != 1 {
		t.Errorf("snapshots %v, want one", files)
	}
}

func TestStatusGivesOneLineForAClusterThatDoesNotAnswer(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer silent.Close()
	for _, address := range []string{testenv.FreeAddr(t), silent.Addr().String()} {
		requireOneLine(t, newDirArchive(t).command("status", "--check-retention", "1d", "--bootstrap-server", address), "cannot reach Kafka at "+address)
	}
}
