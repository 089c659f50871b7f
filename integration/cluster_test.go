package integration

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/integration/testenv"
)

func TestSidecarsOfAClusterLoseNothing(t *testing.T) {
	t.Parallel()
	t.Run("disk", func(t *testing.T) { goThroughEveryFault(t, false) })
	if testenv.Size(false, true) {
		t.Run("network", func(t *testing.T) { goThroughEveryFault(t, true) })
	}
}

// One cluster goes through every fault, since starting it is the dear part. Each
// step begins where the one before it ended.
func goThroughEveryFault(t *testing.T, network bool) {
	start := time.Now()
	d := startDeployment(t, network)
	for _, step := range []struct {
		name string
		run  func()
	}{
		{"without faults, one replica's bytes are uploaded", d.uploadOnce},
		{"a follower in the rack sends the records", d.fetchFromFollower},
		{"in a soak run, topics are tiered and read through a proxy", testenv.Size(func() {}, d.startTiering)},
		{"leaders move and a partition is reassigned", d.moveReplicas},
		{"a store outage fails no probe", d.cutOffStore},
		{"retention outruns killed sidecars, and a replica closes the gap", d.outrunSidecars},
		{"a topic made again has two histories", d.recreateTopic},
		{"an unclean election keeps both histories", d.electUnclean},
		{"the producers finish, and any groups have read all", d.finishTraffic},
		{"SIGTERM archives the rest", d.drainAll},
	} {
		t.Logf("%3.0f s: %s", time.Since(start).Seconds(), step.name)
		step.run()
		d.ifTiered((*tieredTopics).requireArchivedFirst)
	}
}

// stepBatches is what each producer may send during a fault: some seconds' worth.
const stepBatches = 100

func (d *deployment) uploadOnce() {
	const records = 10 * stepBatches // and about 4 segments in each partition
	for _, p := range d.orders {
		d.traffic.produce(p, func(n int, r *kgo.Record) {
			if n < records {
				r.Value = bytes.Repeat(r.Value, 18)
			}
		})
	}
	d.traffic.allow(stepBatches)
	var replica, sent, largest int64
	for _, p := range d.orders {
		d.awaitArchived(p, records)
		d.awaitWatermark(0, p, records)
		for _, file := range segmentFiles(d.t, d.kafka.Brokers[0].PartitionDir(p)) {
			info, err := os.Stat(file)
			must(d.t, err)
			replica += info.Size()
		}
	}
	for _, s := range d.sidecars {
		s.awaitPasses(1) // A rival's upload would be over by then.
	}
	requests := writes(d.proxy.Take())
	for _, r := range requests {
		if r.BodyBytes < 0 {
			d.t.Fatalf("a write of unknown size: %+v", r)
		}
		sent, largest = sent+r.BodyBytes, max(largest, r.BodyBytes)
	}
	ratio := float64(sent) / float64(replica)
	d.t.Logf("%d writes carried %d bytes for a replica of %d: %.4f times", len(requests), sent, replica, ratio)
	// A lease is only advice, so on a busy machine an extent may go twice, which is over 5% of so small a log.
	most := 1.05 + testenv.Size(float64(largest)/float64(replica), 0)
	if ratio < 1 || ratio > most {
		d.t.Errorf("the sidecars uploaded %.4f times one replica's bytes, want 1 to %.4f: %+v", ratio, most, requests)
	}
}

// fetchFromFollower has Linux say which broker sent the bytes.
func (d *deployment) fetchFromFollower() {
	if runtime.GOOS != "linux" {
		return
	}
	sent := func() (written int64) {
		figures, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", d.kafka.Brokers[2].Process().ID()))
		must(d.t, err)
		_, err = fmt.Sscanf(string(figures), "rchar: %d\nwchar: %d", new(int64), &written)
		must(d.t, err)
		return written
	}
	before := sent()
	// The broker leads one of the three partitions.
	archived := newDirArchive(d.t).offload(d.t, "--source", "cluster", "--bootstrap-server", d.kafka.Bootstrap(), "--topics", "orders", "--rack", "rack-2")
	if got := sent() - before; archived.Bytes < mib || got < archived.Bytes {
		d.t.Errorf("the broker in the rack sent %d of %d bytes", got, archived.Bytes)
	}
}

func (d *deployment) moveReplicas() {
	// The first two change only the leader. The others take a replica away, and
	// have a broker copy the partition anew.
	for _, brokers := range [][]int32{{0, 1, 2}, {2, 0, 1}, {0, 1}, {2, 1}, {1, 0, 2}} {
		d.traffic.allow(stepBatches)
		d.kafka.Reassign(d.t, d.orders[0], brokers...)
		d.ifTiered(func(tt *tieredTopics) { d.kafka.Reassign(d.t, tt.loaded[0], brokers...) })
	}
	d.ifTiered((*tieredTopics).killProxy)
	d.awaitOrders()
}

func (d *deployment) cutOffStore() {
	const failures = `tierlog_passes_total{result="failure"}`
	var before [3]scraped
	for id, s := range d.sidecars {
		before[id] = s.scrape()
	}
	d.proxy.CutOff()
	cutAt := time.Now()
	d.ifTiered((*tieredTopics).beginGroup)
	d.ifTiered((*tieredTopics).killProxy)
	// A pod that starts during the outage must become ready too.
	d.sidecars[0].Kill()
	d.startSidecars("2s", 0)
	before[0] = nil
	testenv.Eventually(d.t, func() error {
		d.traffic.allow(1)
		for _, s := range d.sidecars {
			must(d.t, s.probe())
		}
		for id, s := range d.sidecars {
			now := s.scrape()
			if now[failures] == before[id][failures] || now.sum("tierlog_store_errors_total") == before[id].sum("tierlog_store_errors_total") {
				return fmt.Errorf("sidecar %d has yet to count a failed pass and a store error", id)
			}
		}
		return nil
	})
	d.ifTiered(func(tt *tieredTopics) { tt.outlastRetention(cutAt) })
	for _, s := range d.sidecars {
		must(d.t, s.probe())
	}
	d.proxy.SetHooks(testenv.Hooks{})
	d.awaitOrders()
}

// killSidecarsInAnUpload leaves a lease held and an object that nothing names.
func (d *deployment) killSidecarsInAnUpload() {
	victims := slices.Clone(d.sidecars)
	kill := sync.OnceFunc(func() {
		for _, s := range victims {
			s.Kill()
		}
	})
	d.proxy.SetHooks(testenv.Hooks{After: func(r testenv.Request) testenv.Verdict {
		if r.IsWrite() && path.Ext(r.Path) == ".log" && strings.Contains(r.Path, "/orders/") {
			kill()
		}
		return testenv.Pass
	}})
	testenv.Eventually(d.t, func() error {
		d.traffic.allow(1)
		if i := slices.IndexFunc(victims, (*sidecar).Running); i >= 0 {
			return fmt.Errorf("no sidecar has uploaded, so sidecar %d still runs", i)
		}
		return nil
	})
	d.proxy.SetHooks(testenv.Hooks{})
}

// outrunSidecars leaves broker 1 dead. That keeps retention off its replica.
func (d *deployment) outrunSidecars() {
	t, p := d.t, d.outrun
	written := d.write(p, "early", 1)
	safe := d.awaitArchived(p, endOf(written)).End
	// These two have a history from before the death of their follower.
	d.write(d.forked, "shared", 2)
	d.write(d.truncated, "shared", 2)

	d.killSidecarsInAnUpload()
	written = append(written, d.write(p, "late", 12)...)
	d.awaitWatermark(1, p, endOf(written))
	d.traffic.allow(stepBatches)
	d.kafka.Brokers[1].Kill()
	d.kafka.SetTopicConfig(t, p.Topic, "retention.bytes", "1")
	var logStart int64
	testenv.Eventually(t, func() error {
		files := segmentFiles(t, d.kafka.Brokers[2].PartitionDir(p))
		if len(files) != 1 {
			return fmt.Errorf("retention has left %d segments", len(files))
		}
		_, err := fmt.Sscanf(path.Base(files[0]), "%d.log", &logStart)
		return err
	})
	if logStart <= safe {
		t.Fatalf("retention stopped at offset %d, which is archived", logStart)
	}

	last := len(d.sidecars) - 1
	d.startSidecars("2s", 0, last)
	witness, series := d.sidecars[last], seriesOf("tierlog_gap_offsets", p)
	witness.awaitMetric(series, float64(logStart-safe))
	witness.requireGapAlerts(p, 1)
	d.awaitArchived(p, endOf(written))
	if result := run(t, d.archive.command("status", "--topic", p.Topic)); result.status != 3 {
		t.Errorf("want exit status 3 for a gap: %s", result)
	}
	result := run(t, d.archive.consumeCommand(p, "--format", "json"))
	if result.status != 3 || !strings.Contains(result.stderr, "gap") {
		t.Errorf("want exit status 3 and word of the gap: %s", result)
	}
	testenv.SameRecords(t, "around the gap", testenv.ParseRecords(t, result.stdout), slices.Concat(below(written, safe), from(written, logStart)))

	if d.network {
		d.archive.offload(t, "--broker-config", d.kafka.Brokers[1].Config, "--topics", p.Topic)
	} else {
		d.startSidecars("2s", 1)
	}
	d.sidecars[1].Await(func() error {
		if gaps := d.awaitArchived(p, 0).Gaps; len(gaps) > 0 {
			return fmt.Errorf("the replica has not filled %+v", gaps)
		}
		return nil
	})
	// The alert must end also at the sidecar that did not fill the gap. New
	// records make it look at the manifest sooner than it would when idle.
	written = append(written, d.write(p, "after", 1)...)
	d.awaitArchived(p, endOf(written))
	witness.awaitMetric(series, 0)
	witness.requireGapAlerts(p, 0)
	succeed(t, d.archive.command("status", "--topic", p.Topic))
	testenv.SameRecords(t, "with the gap closed", d.archive.consume(t, p, testenv.ReadCommitted), written)
	d.awaitOrders()
}

// recreateTopic runs while broker 1 is dead, whose sidecar goes on seeing the old topic.
func (d *deployment) recreateTopic() {
	t, p := d.t, d.reborn
	d.traffic.allow(stepBatches)
	oldID, old := d.kafka.TopicID(t, p.Topic), d.write(p, "first life", 5)
	d.awaitArchived(p, endOf(old))
	d.makeAgain(p)
	fresh := d.write(p, "second life", 3)
	d.awaitArchived(p, endOf(fresh))
	d.requireHistory(p, fresh)
	testenv.SameRecords(t, "the deleted topic", d.archive.consume(t, p, testenv.ReadCommitted, "--topic-id", oldID), old)
	d.ifTiered((*tieredTopics).recreate)
}

func (d *deployment) makeAgain(p testenv.Partition) {
	t := d.t
	_, err := d.kafka.Admin(t).DeleteTopic(t.Context(), p.Topic)
	must(t, err)
	testenv.Eventually(t, func() error {
		for _, id := range []int{0, 2} {
			if dir := d.kafka.Brokers[id].PartitionDir(p); dir != "" {
				return fmt.Errorf("%s is still there", dir)
			}
		}
		return nil
	})
	d.createSmall(p.Topic)
}

// electUnclean has broker 0 take records that the dead broker 1 lacks, and then
// lose the lead to it. In one topic they were committed. In the other, which
// needs two replicas in sync, they never were.
func (d *deployment) electUnclean() {
	t := d.t
	sharedForked, sharedTruncated := d.java.Read(d.forked, testenv.ReadCommitted), d.java.Read(d.truncated, testenv.ReadCommitted)
	d.write(d.truncated, "doomed", 8, kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite())
	lost := d.write(d.forked, "lost", 5)
	d.awaitArchived(d.forked, endOf(lost))
	d.ifTiered(func(tt *tieredTopics) {
		tt.requireRead(tt.forked, slices.Concat(tt.survived, d.write(tt.forked, "lost", 3)))
	})
	d.sidecars[0].awaitPasses(1)

	d.traffic.allow(stepBatches)
	d.ifTiered((*tieredTopics).forgetDeadBroker)
	d.kafka.Brokers[0].Kill()
	d.kafka.Brokers[1].Start()
	d.kafka.ElectUnclean(t, d.forked, 1)
	d.kafka.ElectUnclean(t, d.truncated, 1)
	d.ifTiered((*tieredTopics).electReturnedBroker)
	won := d.write(d.forked, "won", 7)
	if won[0].Offset != lost[0].Offset {
		t.Fatalf("the new leader goes on at offset %d, so the histories do not fork at %d", won[0].Offset, lost[0].Offset)
	}
	d.traffic.allow(stepBatches)
	d.kafka.Brokers[0].Start()
	kept := d.write(d.truncated, "kept", 2)

	d.awaitArchived(d.forked, endOf(won))
	d.requireHistory(d.forked, slices.Concat(sharedForked, won))
	testenv.SameRecords(t, "the superseded history", d.archive.consume(t, d.forked, testenv.ReadCommitted, "--superseded", "1"), lost)
	if info := d.awaitArchived(d.truncated, endOf(kept)); len(info.Superseded) > 0 {
		t.Errorf("records that were never committed reached the archive: %+v", info.Superseded)
	}
	d.requireHistory(d.truncated, slices.Concat(sharedTruncated, kept))
	d.ifTiered(func(tt *tieredTopics) { tt.requireRead(tt.forked, tt.survived) })
}

func (d *deployment) finishTraffic() {
	d.traffic.finish()
	d.ifTiered((*tieredTopics).requireAllRead)
}

func (d *deployment) drainAll() {
	// From here on nothing but a drain archives an active segment.
	for id, s := range d.sidecars {
		s.drain()
		d.startSidecars("1h", id)
	}
	tails := map[testenv.Partition][]testenv.Record{}
	for _, p := range d.orders {
		tails[p] = d.write(p, "last", 1)
		if end := d.awaitArchived(p, 0).End; end >= endOf(tails[p]) {
			d.t.Fatalf("%s is archived up to %d, which leaves nothing to drain", p, end)
		}
	}
	for _, s := range d.sidecars {
		s.drain()
	}
	for _, p := range d.orders {
		d.requireHistory(p, slices.Concat(d.acked(p), tails[p]))
		info := d.awaitArchived(p, 0)
		if len(info.Gaps) > 0 || len(info.Superseded) > 0 {
			d.t.Errorf("%s has gaps %+v and superseded records %+v", p, info.Gaps, info.Superseded)
		}
		d.t.Logf("%s: %d records, each archived once", p, info.End)
	}
}
