// Package restore turns an archive back into log directories that an unmodified
// broker starts on, at the original offsets, or produces its records into a running cluster.
//
// A Plan says what a restored topic will contain. It is made once, and then gives the same
// batches to every replica, or the same records to every run, however the archive changes.
package restore

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier"
)

// Choice says which part of a topic's archive to restore. The zero value is all
// of its current history.
type Choice struct {
	// FromTime and UntilTime are in Unix milliseconds. A restore begins at the
	// first record at or after FromTime, and ends before the batch with the first
	// record at or after UntilTime. Transaction markers do not count as records.
	// FromTime does not apply to a compacted topic.
	FromTime  *int64 `json:"fromTime,omitempty"`
	UntilTime *int64 `json:"untilTime,omitempty"`
	// FromOffset and UntilOffset do the same by offset, in every partition.
	FromOffset  *int64 `json:"fromOffset,omitempty"`
	UntilOffset *int64 `json:"untilOffset,omitempty"`
	// TopicID chooses among a name's histories.
	TopicID string `json:"topicId,omitempty"`
	// Superseded chooses that superseded history, in the partitions that have it.
	Superseded int `json:"superseded,omitempty"`
	// As is the restored topic's name, if not the original's.
	As        string `json:"as,omitempty"`
	AllowGaps bool   `json:"allowGaps,omitempty"`
	// ResumeBeyond, if set, gives new records offsets this far past the highest
	// that the original topic is known to have used.
	ResumeBeyond *int64 `json:"resumeBeyond,omitempty"`
}

// Check refuses a choice that is wrong whatever the archive holds.
func (c Choice) Check() error {
	const maxResumeBeyond = 1 << 50 // far more than any topic uses, and far from overflow
	switch {
	case c.FromTime != nil && c.UntilTime != nil && *c.FromTime >= *c.UntilTime:
		return errors.New("--from-time must be before --until-time")
	case c.FromOffset != nil && c.UntilOffset != nil && *c.FromOffset >= *c.UntilOffset:
		return errors.New("--from-offset must be below --until-offset")
	case c.ResumeBeyond != nil && (*c.ResumeBeyond < 0 || *c.ResumeBeyond > maxResumeBeyond):
		return fmt.Errorf("--resume-beyond must be between 0 and %d", maxResumeBeyond)
	case strings.HasPrefix(c.As, "__"):
		return fmt.Errorf("--as %s: names that begin with __ are for Kafka's own topics", c.As)
	case c.As != "":
		return logdir.CheckTopicName(c.As)
	}
	return nil
}

// singleTopicFlag names a flag of the choice that makes sense for only one topic, if there is one.
func (c Choice) singleTopicFlag() string {
	switch {
	case c.As != "":
		return "--as"
	case c.TopicID != "":
		return "--topic-id"
	case c.FromOffset != nil:
		return "--from-offset"
	case c.UntilOffset != nil:
		return "--until-offset"
	}
	return ""
}

// name is the name that an archived topic is restored under.
func (c Choice) name(topic string) string { return cmp.Or(c.As, topic) }

// Plan is the restore point of one topic.
type Plan struct {
	// Topic and TopicID are the archived history's. Name is the restored topic's.
	Topic   string    `json:"topic"`
	TopicID string    `json:"topicId"`
	Name    string    `json:"name"`
	Made    time.Time `json:"made"`
	Choice  Choice    `json:"choice"`
	// Snapshot has the saved configs and group offsets, or is nil. With UntilTime
	// it is the latest one up to that time, if there is one.
	Snapshot  *tier.Snapshot `json:"snapshot"`
	Compacted bool           `json:"compacted"`
	// ReplicationFactor is what the topic is to have in the end, or 0 for the saved one.
	ReplicationFactor int `json:"replicationFactor,omitempty"`
	// OwnRetention has the retention overrides of a reused topic that it gets back at the end.
	OwnRetention map[string]string `json:"ownRetention,omitempty"`
	// Histories describes all of the name's histories, if it has several.
	Histories []HistorySummary `json:"histories,omitempty"`
	// Partitions has an entry for each of the topic's partitions, in order.
	Partitions []PartitionPlan `json:"partitions"`
	// Producer is set if the records are produced into the topic. Such a plan ends at
	// a record, where any other ends at a batch.
	Producer *Producer `json:"producer,omitempty"`
	// Growth is not stored. Each later run sets it, if the history has grown.
	Growth *Growth `json:"growth,omitempty"`

	// progress is loaded with a plan that has a Producer.
	progress progress
}

// Producer is the idempotent producer as which every run writes a plan's records.
type Producer struct {
	ID    int64 `json:"id"`
	Epoch int16 `json:"epoch"`
}

// produced reports whether the plan is one of restore records.
func (p *Plan) produced() bool { return p.Producer != nil }

// PartitionPlan is the restore point of one partition.
type PartitionPlan struct {
	Partition int32 `json:"partition"`
	// Archived is false for a partition of which the archive knows nothing.
	Archived bool `json:"archived"`
	// Superseded is the history to read, or 0 for the one that was current when the plan
	// was made. Elections is the number of the latest superseded history at that time.
	Superseded int `json:"superseded,omitempty"`
	Elections  int `json:"elections,omitempty"`

	// [From, Until) are the offsets to restore. From may be inside a batch.
	From  int64 `json:"from"`
	Until int64 `json:"until"`
	// End, at least Until, is the least offset that a new record may get. The
	// markers that abort open transactions may take the log past it.
	End int64 `json:"end"`
	// ArchiveStart and ArchiveEnd bound the archived history. UsedUpTo, at least the
	// latter, is how far the original topic is known to have used offsets; it may have used more.
	ArchiveStart int64 `json:"archiveStart"`
	ArchiveEnd   int64 `json:"archiveEnd"`
	UsedUpTo     int64 `json:"usedUpTo"`

	// Gaps stay empty, even if they are filled later.
	Gaps []tier.Gap `json:"gaps,omitempty"`
	// InDoubt are transactions with no commit or abort marker. They are left out.
	InDoubt []Doubt `json:"inDoubt,omitempty"`
	// Open, in a plan with a Producer, are the transactions that had not ended in
	// the archive. They are left out, even if a commit marker is archived later.
	Open []Doubt `json:"open,omitempty"`
	// Cut is set if UntilTime leaves out records that are older than it.
	Cut *Cut `json:"cut,omitempty"`
	// OnlyCopies is set if objects that no manifest names may hold chosen records.
	OnlyCopies *OnlyCopies `json:"onlyCopies,omitempty"`

	// Bytes, the timestamps and Cleaned describe the extents that are read, whole.
	// A timestamp is record.NoTimestamp if there is none.
	Bytes        int64 `json:"bytes"`
	MinTimestamp int64 `json:"minTimestamp"`
	MaxTimestamp int64 `json:"maxTimestamp"`
	Cleaned      bool  `json:"cleaned,omitempty"`

	// lastGapEnd is where the history's last gap ends now. Each later run sets it, since a deleted topic's is recorded late.
	lastGapEnd int64
}

// Doubt is a transaction whose marker was lost. First and Last are both inclusive.
type Doubt struct {
	ProducerID int64 `json:"producerId"`
	First      int64 `json:"first"`
	Last       int64 `json:"last"`
}

// saved returns the snapshot, or an empty one if there is none.
func (p *Plan) saved() tier.Snapshot {
	if p.Snapshot == nil {
		return tier.Snapshot{}
	}
	return *p.Snapshot
}

// hasGaps reports whether a partition, or some chosen offsets, were never archived.
func (p *Plan) hasGaps() bool {
	return slices.ContainsFunc(p.Partitions, func(part PartitionPlan) bool {
		tail := p.missingTail(part)
		return !part.Archived || len(part.Gaps) > 0 || tail.from < tail.until
	})
}

// missingTail is the chosen offsets past the archive's end that the original topic is known to have used.
func (p *Plan) missingTail(part PartitionPlan) offsetRange {
	if !part.Archived || part.Superseded > 0 || part.Until < part.ArchiveEnd {
		return offsetRange{}
	}
	return offsetRange{part.ArchiveEnd, min(max(part.UsedUpTo, part.lastGapEnd), *cmp.Or(p.Choice.UntilOffset, new(int64(math.MaxInt64))))}
}

func (part PartitionPlan) empty() bool { return part.From >= part.Until }
