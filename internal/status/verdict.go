package status

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

// The values of Verdict.Answer. Unsafe takes precedence over Unchecked.
const (
	Safe      = "safe"
	Unsafe    = "unsafe"
	Unchecked = "unchecked"
)

// Verdict says whether it is safe to lower retention.ms to the time that Seconds gives.
type Verdict struct {
	Seconds  float64  `json:"seconds"`
	Safe     bool     `json:"safe"`
	Answer   string   `json:"answer"`
	Reasons  []Reason `json:"reasons"`
	Evidence Evidence `json:"evidence"`
	// Notes say what the answer does not cover.
	Notes []string `json:"notes"`
}

// Evidence counts what was checked.
type Evidence struct {
	Topics     int `json:"topics"`
	Partitions int `json:"partitions"`
	// Covered are the partitions whose archive has the same topic id, goes
	// back to the log start, has no gap and agrees with the leader.
	Covered int `json:"covered"`
	// LagSeconds is the age of the oldest record that is known not to be archived yet.
	LagSeconds float64 `json:"lagSeconds"`
	// Groups are the groups that read these topics.
	Groups int `json:"groups"`
	// GroupSeconds is the age of the oldest record that a group is known to have yet to read.
	GroupSeconds float64 `json:"groupSeconds"`
}

// livePartition is what decide needs to know of a partition that the cluster has.
type livePartition struct {
	Partition
	// lagAge is the age of the first unarchived record, or nil if that is unknown.
	// Kafka deletes from the front, so no later record is deleted before that one.
	lagAge   *time.Duration
	lagBytes int64
	// limits are the topic's retention.ms and retention.bytes now. Negative means no limit.
	limits tier.Retention
}

func newLivePartition(p Partition) livePartition {
	live := livePartition{Partition: p}
	if p.err != nil {
		return live
	}
	if p.Lag.Seconds != nil {
		live.lagAge = new(Duration(*p.Lag.Seconds))
	}
	live.lagBytes = p.estimateLagBytes()
	var known bool
	live.limits, known = p.Live.LocalRetention()
	if !known {
		live.err = errors.New("the cluster gave no cleanup.policy, retention.ms or retention.bytes for it")
	}
	return live
}

// listingErrs say why the check may have missed a topic or a group.
func (c *checker) listingErrs() []error {
	errs := slices.Concat(c.unreadable, c.cluster.GroupErrs)
	for _, topic := range c.cluster.Changed {
		errs = append(errs, fmt.Errorf("topic %q was created or deleted during the check, so run this again", topic))
	}
	return errs
}

func (c *checker) checkRetention(partitions []*Partition) *Verdict {
	var live []livePartition
	errs := c.listingErrs()
	for _, p := range partitions {
		if p.Live != nil {
			live = append(live, newLivePartition(*p))
		} else if p.err != nil && !p.inArchive { // a replica whose topic id could not be read
			errs = append(errs, fmt.Errorf("%s: %w", p.PartitionID, p.err))
		}
	}
	v := decide(live, errs, c.Retention, time.Now())
	v.Notes = notes(live, c.cluster.LeftOut)
	return v
}

// decide computes the verdict without I/O. listingErrs are failures that may have hidden topics or groups.
func decide(partitions []livePartition, listingErrs []error, retention time.Duration, now time.Time) *Verdict {
	v := &Verdict{Seconds: retention.Seconds(), Answer: Unchecked, Reasons: []Reason{}}
	if len(partitions) == 0 {
		listingErrs = append(listingErrs, errors.New("no matching topic was found: it does not exist, or this Kafka user may not describe it"))
	}
	for _, err := range listingErrs {
		v.Reasons = append(v.Reasons, Reason{Kind: Unchecked, Message: "not everything could be checked: " + err.Error()})
	}
	e, topics, groups := &v.Evidence, map[string]bool{}, map[string]bool{}
	for _, p := range partitions {
		uncovered := p.checkCoverage()
		v.Reasons = append(v.Reasons, slices.Concat(uncovered, p.checkLag(retention), p.checkGroups(retention, now))...)
		topics[p.Topic] = true
		if len(uncovered) == 0 {
			e.Covered++
		}
		if p.lagAge != nil {
			e.LagSeconds = max(e.LagSeconds, p.lagAge.Seconds())
		}
		for _, g := range p.groups {
			groups[g.name] = true
			e.GroupSeconds = max(e.GroupSeconds, g.age(now).Seconds())
		}
	}
	e.Topics, e.Partitions, e.Groups = len(topics), len(partitions), len(groups)
	if len(v.Reasons) == 0 {
		v.Answer, v.Safe = Safe, true
	} else if slices.ContainsFunc(v.Reasons, func(r Reason) bool { return r.answer == Unsafe }) {
		v.Answer = Unsafe
	}
	return v
}

// notes list what an operator could wrongly assume that the answer covers.
func notes(partitions []livePartition, leftOut []string) (notes []string) {
	var waiting, pruned, sizeLimited []string
	for _, p := range partitions {
		if p.err == nil && p.Archived != nil && p.Lag.Offsets > 0 {
			waiting = append(waiting, fmt.Sprintf("%s (%s)", p.PartitionID, human.Count(p.Lag.Offsets, "offset")))
		}
		if p.pruned != nil {
			pruned = append(pruned, fmt.Sprintf("%s (%s)", p.PartitionID, human.Offsets(p.pruned.From, p.pruned.To)))
		}
		if p.err == nil && p.limits.Bytes >= 0 {
			sizeLimited = append(sizeLimited, p.Topic)
		}
	}
	note := func(text string, names []string) {
		if len(names) > 0 {
			notes = append(notes, text+human.SomeOf(names))
		}
	}
	note("not checked (left out by --topic, --topics or --exclude, or internal without --include-internal): ", leftOut)
	note("not archived yet, so keep a sidecar or a frequent offload --max-lag 0s running: ", waiting)
	note("pruned from the archive on purpose, so retention will delete the last copy: ", pruned)
	note("retention.bytes may delete records before the proposed retention time, in ", slices.Compact(sizeLimited))
	return append(notes, "the archive's records were not read: tierlog verify --deep does that")
}
