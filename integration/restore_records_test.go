package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/integration/testenv"
)

// restoreRecords tests that command on the broker of m. holes are the records of m's topic "compacted".
func (m mishaps) restoreRecords(holes []testenv.Record) {
	m.Run("holes are closed", func(t *testing.T) {
		p := producing{mishaps: m}
		p.T = t
		p.requireWords(p.restore(0, "records --topics compacted --as closed").stdout, "Offsets change in 1 partition")
		p.requireTopic("closed", holes)
	})
	p := newProducing(m)
	for _, step := range []struct {
		name string
		do   func(producing)
	}{
		{"killed at random it gives exactly the committed records, and groups go on at the same record", producing.checkKills},
		{"the runbook restores a topic that was deleted again", producing.checkRunbook},
		{"a run that wakes up after another writes nothing twice", producing.checkLateRun},
		{"it refuses a topic that someone else writes to", producing.checkOtherWriters},
		{"it refuses a topic that is deleted meanwhile", producing.checkDeletion},
		{"a span ends at a record", producing.checkSpan},
		{"the restorer's policy is enough, and the reader's with a directory for the plans", producing.checkPolicies},
		{"strict settings neither change nor refuse records", producing.checkStrictSettings},
		{"the cleaner spoils neither resuming nor translation", producing.checkCleaner},
		{"it goes on after a broker's restart", producing.checkRestart},
		{"missing rights are named, and other topics go on", producing.checkRights},
	} {
		m.Run(step.name, func(t *testing.T) {
			p := p
			p.T = t
			step.do(p)
		})
	}
}

func (p producing) checkKills() {
	broker, seed := p.kafka.Brokers[0], rand.Uint64()
	p.Log("seed ", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	const args = "--topics ledger --parallel 2"
	// A restore under another name gives the size that the kills are spread over.
	p.restore(0, "records --topics ledger --as measured")
	whole := storedBytes(broker, "measured")

	// The topic now exists, and has no plan yet.
	killWhen(p, p.command(args), func() bool { return broker.PartitionDir(testenv.Partition{Topic: "ledger"}) != "" })
	// After so long a pause a run stores its progress before it writes more. The others go on from there.
	process, resume := suspendAt(p, p.command(args), broker, "ledger", whole/10)
	progress := filepath.Join(p.archive.location, "restores", "progress-"+p.kafka.TopicID(p, "ledger")+".json")
	time.Sleep(4 * time.Second)
	resume()
	for saved := regexp.MustCompile(`"records": ?[1-9]`); process.Running(); time.Sleep(200 * time.Microsecond) {
		if content, _ := os.ReadFile(progress); saved.Match(content) {
			process.Kill()
		}
	}
	kills, landed := testenv.Size(4, 20), 0
	for i := range kills {
		size := storedBytes(broker, "ledger")
		size += 1 + random.Int64N(max(whole-size, 0)/int64(kills-i+2)+1)
		early := time.Now().Add(time.Hour)
		if random.IntN(4) == 0 {
			early = time.Now().Add(time.Duration(random.IntN(100)) * time.Millisecond)
		}
		if killWhen(p, p.command(args), func() bool { return storedBytes(broker, "ledger") >= size || time.Now().After(early) }) {
			landed++
		}
		if i == 0 && storedBytes(broker, "ledger") < whole/2 {
			p.requireWords(p.restore(1, "groups --topics ledger").stderr, "its records are not all written")
		}
	}
	p.Logf("%d of %d kills landed, with %d of about %d bytes written", landed, kills, storedBytes(broker, "ledger"), whole)
	if landed == 0 {
		p.Error("the restore finished before any kill")
	}
	got := p.restore(0, "records "+args)
	p.requireWords(got.stdout, "Offsets change in 3 partitions")
	p.requireWords(got.stderr, "still open where the archive ends are left out: 1")
	p.requireTopic("ledger", p.committed["ledger"]...)
	p.requireWords(p.restore(0, "groups --topics ledger").stdout, "translated from", "The restore is complete")
	p.requireLedgerGroups()
	p.requireConfig("ledger", "retention.ms", "3153600000000")

	want := slices.Clone(p.committed["ledger"])
	want[0] = slices.Concat(want[0], p.send(p.kafka.Client(p), &kgo.Record{Topic: "ledger", Value: []byte("new")}))
	p.requireWords(p.restore(0, "records "+args).stdout, "nothing was written")
	p.requireTopic("ledger", want...)
}

// requireLedgerGroups checks that each group has as many records behind it as it had in the original.
func (p producing) requireLedgerGroups() {
	p.Helper()
	for group, offsets := range p.saved {
		for n, saved := range offsets["ledger"] {
			if got, want := p.groupOffset(group, "ledger", n), len(below(p.committed["ledger"][n], saved.At)); got != int64(want) {
				p.Errorf("group %s was at offset %d of partition %d, and is at %d, want %d", group, saved.At, n, got, want)
			}
		}
	}
}

func (p producing) checkRunbook() {
	p.delete("ledger")
	readRunbook(p.T, "One deleted topic", p.archive, "BOOTSTRAP="+p.kafka.Bootstrap(), "TOPIC=ledger").finish()
	p.requireTopic("ledger", p.committed["ledger"]...)
	p.requireLedgerGroups()
	p.requireWords(p.restore(1, "topics --topics ledger").stderr, "was set up by restore records")

	// The archive's other tools leave a restore's documents alone.
	before, err := filepath.Glob(filepath.Join(p.archive.location, "restores", "*"))
	must(p, err)
	for _, args := range []string{"repair", "prune --topics ledger --max-bytes 1GiB", "verify"} {
		succeed(p, p.archive.command(strings.Fields(args)...))
	}
	if after, _ := filepath.Glob(filepath.Join(p.archive.location, "restores", "*")); len(before) == 0 || !slices.Equal(after, before) {
		p.Errorf("restores/ had %v, and has %v", before, after)
	}
}

func (p producing) checkLateRun() {
	const args = "--topics recent --as twice"
	broker := p.kafka.Brokers[0]
	first, resumeFirst := suspendAt(p, p.command(args), broker, "twice", 10_000)
	second, resumeSecond := suspendAt(p, p.command(args), broker, "twice", storedBytes(broker, "twice")+4000)
	third, resumeThird := suspendAt(p, p.command(args), broker, "twice", storedBytes(broker, "twice")+20_000)
	// Two runs race, and the next request of another arrives after the finish.
	resumeSecond()
	resumeThird()
	second.Wait()
	if status := third.Wait(); status != 0 {
		p.Errorf("the latest run: exit status %d: %s", status, third.Output())
	}
	resumeFirst()
	if status := first.Wait(); status != 1 || !strings.Contains(first.Output(), "has taken over") {
		p.Errorf("the first run: exit status %d: %s", status, first.Output())
	}
	p.requireTopic("twice", p.committed["recent"]...)
	p.requireWords(p.restore(0, "records "+args).stdout, "Every record keeps its offset")

	// As after a kill before any progress was stored, and after the last record was written.
	must(p, os.Remove(filepath.Join(p.archive.location, "restores", "progress-"+p.kafka.TopicID(p, "twice")+".json")))
	added := p.send(p.kafka.Client(p), &kgo.Record{Topic: "twice", Value: []byte("new")})
	got := p.restore(0, "records "+args)
	p.requireWords(got.stdout+got.stderr, "wrote 0 records", "has already written 1 record")
	p.requireTopic("twice", slices.Concat(p.committed["recent"][0], added))
}

func (p producing) checkOtherWriters() {
	p.requireWords(p.restore(1, "records --topics recent").stderr, "exists and holds records")
	p.requireTopic("recent", p.committed["recent"]...)
	for _, topic := range []string{"during", "between"} {
		args := "--topics recent --as " + topic
		process, resume := suspendAt(p, p.command(args), p.kafka.Brokers[0], topic, 10_000)
		p.send(p.kafka.Client(p), &kgo.Record{Topic: topic, Value: []byte("another's")})
		if topic == "between" {
			process.Kill()
		} else if resume(); process.Wait() != 1 || !strings.Contains(process.Output(), "someone else has written") {
			p.Errorf("beside another writer: %s", process.Output())
		}
		_, before := readWhole(p, p.kafka, testenv.Partition{Topic: topic})
		p.requireWords(p.restore(1, "records "+args).stderr, "someone else has written")
		p.requireWords(p.restore(1, "groups --topics "+topic).stderr, "its records are not all written")
		if _, end := readWhole(p, p.kafka, testenv.Partition{Topic: topic}); end != before {
			p.Errorf("a refused run took %s from offset %d to %d", topic, before, end)
		}
	}
}

func (p producing) checkDeletion() {
	const args = "--topics recent --as remade-copy"
	process, resume := suspendAt(p, p.command(args), p.kafka.Brokers[0], "remade-copy", 10_000)
	p.delete("remade-copy")
	p.kafka.CreateTopic(p, "remade-copy", 1)
	resume()
	if process.Wait() != 1 || !strings.Contains(process.Output(), "was deleted during the restore") {
		p.Errorf("after a deletion: %s", process.Output())
	}
	p.restore(0, "records "+args)
	p.requireTopic("remade-copy", p.committed["recent"]...)
}

func (p producing) checkSpan() {
	recent := p.committed["recent"][0]
	args := fmt.Sprintf("records --topics recent --as span --from-offset 1000 --until-time %d", recent[1300].Timestamp)
	var report struct {
		Topics []struct {
			Written    int64
			Partitions []struct{ OffsetsChanged bool }
		}
	}
	must(p, json.Unmarshal([]byte(p.restore(0, args+" --dry-run --json").stdout), &report))
	if got := fmt.Sprint(report); got != "{[{300 [{true}]}]}" || p.kafka.Brokers[0].PartitionDir(testenv.Partition{Topic: "span"}) != "" {
		p.Errorf("the dry run reports %s, or made the topic", got)
	}
	p.restore(0, args)
	p.requireTopic("span", recent[1000:1300])
	p.restore(0, "groups --topics span")
	if restored, original := p.groupOffset("auditors", "span", 0), p.groupOffset("auditors", "recent", 0); restored != 234 || original != 1234 {
		p.Errorf("the group is at %d in the span and %d in the original, want 234 and 1234", restored, original)
	}
	p.requireWords(p.restore(1, "records --topics recent --as span").stderr, "with other flags", "--from-offset 1000")
	p.requireWords(p.restore(2, args+" --resume-beyond 5").stderr, "a producer cannot skip offsets")
}

func (p producing) checkPolicies() {
	store, configDir := testenv.StartMinIO(p), p.TempDir()
	mc := func(args ...string) {
		cmd := exec.Command(filepath.Join(testenv.Root(p), ".tools/bin/mc"), append([]string{"--config-dir", configDir}, args...)...)
		cmd.Env = []string{"HOME=" + configDir, "PATH=" + os.Getenv("PATH")}
		succeed(p, cmd)
	}
	must(p, store.Client.MakeBucket(p.Context(), "backups", minio.MakeBucketOptions{}))
	p.archive = archive{location: "s3://backups/kafka", env: store.Env(), endpoint: store.Endpoint, client: "aws"}
	p.archive.offload(p, "--log-dir", p.kafka.Brokers[0].LogDirs[0], "--max-lag", "0s", "--bootstrap-server", p.kafka.Bootstrap(), "--topics", "recent")
	mc("alias", "set", "test", store.Endpoint, store.AccessKey, store.SecretKey)
	for role, plans := range map[string]string{"restorer": "", "reader": " --plan-dir " + p.TempDir()} {
		mc("admin", "policy", "create", "test", role, filepath.Join(testenv.Root(p), "deploy", "iam", role+".json"))
		mc("admin", "user", "add", "test", role, store.SecretKey)
		mc("admin", "policy", "attach", "test", role, "--user", role)
		p.archive.env = append(store.Env(), "AWS_ACCESS_KEY_ID="+role)
		args := "records --topics recent --as " + role
		if plans != "" {
			p.requireWords(p.restore(1, args).stderr, "--plan-dir")
		}
		p.restore(0, args+plans)
		p.requireTopic(role, p.committed["recent"]...)
		if got := p.restore(0, "groups --topics "+role+plans); got.stderr != "" || p.groupOffset("auditors", role, 0) != 1234 {
			p.Errorf("the group was not restored without a warning: %s", got)
		}
	}
}

func (p producing) checkStrictSettings() {
	got := p.restore(0, "records --topics strict --as admitted")
	p.requireTopic("admitted", p.committed["strict"]...)
	for _, config := range strictConfigs() {
		key, value, _ := strings.Cut(config, "=")
		p.requireWords(got.stderr, key+" is changed until")
		p.requireConfig("admitted", key, value)
	}
}

func (p producing) checkCleaner() {
	const args = "--topics table --as cleaned"
	partition := testenv.Partition{Topic: "cleaned"}
	process, _ := suspendAt(p, p.command(args), p.kafka.Brokers[0], "cleaned", 20_000)
	process.Kill()
	testenv.Eventually(p, func() error {
		if records, _ := readWhole(p, p.kafka, partition); records[0].Offset == 0 {
			time.Sleep(200 * time.Millisecond)
			return errors.New("the cleaner has not run")
		}
		return nil
	})
	p.restore(0, "records "+args)
	want := renumbered(p.committed["table"][0], "cleaned")
	got, end := readWhole(p, p.kafka, partition)
	if end != int64(len(want)) {
		p.Fatalf("the topic ends at offset %d, want %d", end, len(want))
	}
	for _, r := range got {
		testenv.SameRecords(p, "a record that the cleaner kept", []testenv.Record{r}, want[r.Offset:r.Offset+1])
	}
	p.restore(0, "groups --topics cleaned")
	if offset := p.groupOffset("auditors", "cleaned", 0); offset != 700 {
		p.Errorf("the group is at offset %d, want 700", offset)
	}
}

// checkRestart restarts the broker only in a soak, as that takes long. Otherwise the broker just forgets the producer.
func (p producing) checkRestart() {
	broker := p.kafka.Brokers[0]
	process, resume := suspendAt(p, p.command("--topics ledger --as restarted"), broker, "restarted", 10_000)
	testenv.Eventually(p, func() error {
		var partitions kadm.TopicsSet
		partitions.Add("restarted", 0, 1, 2)
		described, err := p.admin.DescribeProducers(p.Context(), partitions)
		if err == nil && len(described.SortedProducers()) > 0 {
			return errors.New("the broker still knows the producer")
		}
		return err
	})
	resume()
	if testenv.Size(false, true) {
		broker.Stop()
		broker.Start()
	}
	if status := process.Wait(); status != 0 {
		p.Fatalf("exit status %d: %s", status, process.Output())
	}
	p.requireTopic("restarted", p.committed["ledger"]...)
}

// checkRights comes last, as it takes a right on the whole cluster away.
func (p producing) checkRights() {
	for _, topic := range []string{"recent", "strict", "table"} {
		p.delete(topic)
	}
	p.deny(kadm.NewACLs().Topics("table"), kadm.OpWrite)
	p.deny(kadm.NewACLs().Topics("strict"), kadm.OpAlterConfigs)
	p.deny(kadm.NewACLs().Topics("unread"), kadm.OpRead)
	p.deny(kadm.NewACLs().Clusters(), kadm.OpDescribeConfigs)
	p.requireWords(p.restore(1, "records --topics recent --as unread --dry-run").stderr, `lacks the ACL READ on topic "unread"`)
	p.requireWords(p.restore(3, "records --topics recent|strict|table").stderr, `lacks the ACL WRITE on topic "table"`, `lacks the ACL ALTER_CONFIGS on topic "strict"`)
	p.requireTopic("recent", p.committed["recent"]...)
	p.requireTopic("strict", nil)
	got := p.restore(3, "groups --topics recent|table")
	p.requireWords(got.stderr, "restore records skipped it", "cannot be read without DESCRIBE_CONFIGS on the cluster")
	p.requireConfig("recent", "retention.ms", "-1")
	if offset := p.groupOffset("auditors", "recent", 0); offset != 1234 {
		p.Errorf("the group is at offset %d, want 1234", offset)
	}
}

// produceThroughLeaderChanges restores "plain" under another name, in so many batches that its leader can change between them.
func (d *drill) produceThroughLeaderChanges(a archive) {
	p := testenv.Partition{Topic: "produced"}
	d.CreateTopic(d.t, p.Topic, 1, "max.message.bytes=256")
	d.awaitInSync(p)
	cmd := a.command("restore", "records", "--bootstrap-server", d.Bootstrap(), "--topics", "plain", "--as", p.Topic)
	process, resume := suspendAt(d.t, cmd, d.Brokers[0], p.Topic, 1)
	d.changeLeader(p)
	resume()
	d.changeLeader(p)
	if status := process.Wait(); status != 0 {
		d.t.Fatalf("exit status %d: %s", status, process.Output())
	}
	got, _ := readWhole(d.t, d.Kafka, p)
	testenv.SameRecords(d.t, "after leader changes", got, renumbered(d.lost.records[testenv.Partition{Topic: "plain"}][testenv.ReadCommitted], p.Topic))
}
