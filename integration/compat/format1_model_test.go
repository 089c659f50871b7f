package compat

import (
	"context"
	"time"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

// What testdata/format1.zip holds:
//
//	archive/          the partitions of the store, as one cluster's
//	disk1/, disk2/    an engine.Store, closed cleanly
//	unclosed/         an engine.Log, copied while it was open
//	restored/         what restore data made of the topic "payments"
//	tiered/           a tier.Log, whose older records are only in tiered-archive/
const (
	format1File = "testdata/format1.zip"

	clusterID     = "Y29tcGF0LWNsdXN0ZXItMQ"
	restoredID    = "cmVzdG9yZWQtdG9waWMtMQ"
	group         = "billing/ü"
	tieredLocalAt = 8
)

// stored is partition 0 of a topic of the store.
type stored struct {
	script
	localStart, archiveStart, cleanedTo int64
	gap                                 record.GapError
}

func (s stored) local() view {
	return view{script: s.script, from: s.localStart, to: s.end(), cleanedTo: s.cleanedTo}
}

func (s stored) archived() view {
	return view{script: s.script, from: s.archiveStart, to: s.rolledEnd(), cleanedTo: s.cleanedTo, gap: s.gap}
}

func format1Topics() map[string]stored {
	return map[string]stored{
		// Enough extents for a page. Both starts lie inside a batch.
		"paged":    {script: script{label: "paged"}.segments(90, 2).data(0, 2), localStart: 177, archiveStart: 5},
		"payments": {script: payments()},
		// The marker of producer 1 is lost, so its transaction is in doubt.
		"gapped": {
			script:     script{label: "gapped"}.data(0, 3).data(1, 2).roll().mark(1, record.Commit).data(0, 4).roll().segments(1, 3),
			localStart: 10, gap: record.GapError{From: 5, To: 10},
		},
		"compacted": {script: script{label: "compacted"}.segments(4, 6).data(0, 2), cleanedTo: 24},
		// Two blocks, several index entries, and a batch with an entry of its own.
		"large":     {script: script{label: "large", padding: 5000}.data(0, 16).data(0, 30).data(0, 3).data(0, 16).roll()},
		"elected":   {script: beforeElection().as("winner").segments(2, 4)},
		"recreated": {script: script{label: "second"}.segments(1, 3)},
	}
}

// payments has an abort inside a segment, an abort and a commit that cross one's
// end, and a transaction of producer 4 that is still open.
func payments() script {
	return script{label: "payment"}.data(1, 2).data(2, 2).mark(1, record.Abort).data(3, 2).data(0, 1).roll().
		data(2, 1).data(1, 2).mark(1, record.Commit).roll().
		mark(2, record.Abort).mark(3, record.Commit).data(0, 2).data(4, 2).data(0, 1).roll().data(4, 1)
}

func beforeElection() script { return script{label: "common"}.segments(1, 5) }
func lostElection() script   { return beforeElection().as("loser").segments(2, 3) }
func deletedTopic() script   { return script{label: "first"}.segments(2, 2) }
func tieredLog() script      { return script{label: "tiered"}.segments(3, 4).data(0, 2) }

func snapshotOf(topicID string) tier.Snapshot {
	return tier.Snapshot{
		Time: time.UnixMilli(timestampAt(100)).UTC(), Topic: "payments", TopicID: topicID, Partitions: 1, ReplicationFactor: 3,
		Configs:    map[string]string{"retention.ms": "86400000"},
		Effective:  map[string]string{"cleanup.policy": "delete", "retention.ms": "86400000", "retention.bytes": "-1"},
		Groups:     map[string]map[int32]tier.GroupOffset{group: {0: {Offset: 7, Metadata: "note"}}},
		EndOffsets: map[int32]int64{0: 20},
	}
}

func committed(topicID string, offset int64) []tier.CommittedOffset {
	return []tier.CommittedOffset{{PartitionID: tier.PartitionID{Topic: "payments", TopicID: topicID}, Offset: offset, Metadata: "\x00\xff"}}
}

// ofCluster passes a log off as a broker's.
type ofCluster struct{ *engine.Log }

func (s ofCluster) State(ctx context.Context) (logdir.State, error) {
	state, err := s.Log.State(ctx)
	state.ClusterID = clusterID
	return state, err
}
