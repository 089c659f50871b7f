package status

import (
	"time"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
)

// Health is a Summary's answer.
type Health string

// Incomplete means that no problem was found, and that something was not checked.
const (
	Healthy    Health = "healthy"
	Unhealthy  Health = "unhealthy"
	Incomplete Health = "unchecked"
)

// Summary says whether anything is wrong with the chosen partitions.
type Summary struct {
	Health     Health `json:"health"`
	Topics     int    `json:"topics"`
	Partitions int    `json:"partitions"`
	// WithProblems counts partitions, and Problems has an entry for each kind, worst first.
	WithProblems int       `json:"withProblems"`
	Problems     []Problem `json:"problems"`
	// NotChecked says what was left out, and how to check it.
	NotChecked []string `json:"notChecked"`
	// LagChecked counts the partitions whose lag was measured, and Waiting those of them with
	// unarchived records. For RiskUnknown of those, the time to a loss is not known.
	LagChecked  int `json:"lagChecked"`
	Waiting     int `json:"waiting"`
	RiskUnknown int `json:"riskUnknown"`
	// FirstLoss is nil unless a known retention could delete an unarchived record.
	FirstLoss *Loss `json:"firstLoss,omitempty"`
	// NotInCluster counts the partitions that the cluster was asked for and did not show.
	NotInCluster int `json:"notInCluster"`
	// Compacted counts the partitions that were compacted before they were archived.
	Compacted  int       `json:"compacted"`
	GapOffsets int64     `json:"gapOffsets"`
	LastUpload time.Time `json:"lastUpload,omitzero"`
	// NewestSnapshot is old on an idle cluster, since snapshots are saved only on a change.
	NewestSnapshot time.Time `json:"newestSnapshot,omitzero"`
}

// Loss is the least time until retention could delete an unarchived record of a partition.
type Loss struct {
	Partition string  `json:"partition"`
	Seconds   float64 `json:"seconds"`
}

// scope is what a check had to go by.
type scope struct {
	cluster, logDirs bool
	listingErrs      []error
	lagLimit         time.Duration
	now              time.Time
}

// summarize does no I/O. It also sets each partition's Problems and SecondsToLoss.
func summarize(partitions []*Partition, in scope) *Summary {
	s := &Summary{Health: Healthy, Partitions: len(partitions)}
	var cases []Case
	for _, err := range in.listingErrs {
		cases = append(cases, Case{kind: Unlisted, Detail: exit.Explain(err).Error()})
	}
	topics := map[string]bool{}
	for _, p := range partitions {
		topics[p.Topic] = true
		var r risk
		if p.isWaiting() {
			r = p.risk(in.now)
			s.addWaiting(p, r)
		}
		for _, c := range p.cases(r, in.lagLimit, in.now) {
			cases, p.Problems = append(cases, c), append(p.Problems, c.kind)
		}
		if in.cluster && p.Live == nil {
			s.NotInCluster++
		}
		s.add(p)
	}
	s.Topics, s.Problems, s.NotChecked = len(topics), groupByKind(cases), notChecked(partitions, s.RiskUnknown, in)
	if len(s.Problems) > 0 {
		s.Health = Unhealthy
	} else if len(s.NotChecked) > 0 {
		s.Health = Incomplete
	}
	return s
}

func (s *Summary) addWaiting(p *Partition, r risk) {
	s.Waiting++
	if r.unknown {
		s.RiskUnknown++
	}
	if !r.limited {
		return
	}
	seconds := r.left.Seconds()
	p.SecondsToLoss = &seconds
	if s.FirstLoss == nil || seconds < s.FirstLoss.Seconds {
		s.FirstLoss = &Loss{Partition: p.String(), Seconds: seconds}
	}
}

func (s *Summary) add(p *Partition) {
	if len(p.Problems) > 0 {
		s.WithProblems++
	}
	if p.Lag != nil {
		s.LagChecked++
	}
	if p.topic.snapshotAt.After(s.NewestSnapshot) {
		s.NewestSnapshot = p.topic.snapshotAt
	}
	if p.Archived == nil {
		return
	}
	s.GapOffsets += p.gapOffsets()
	if p.Archived.CleanedExtents > 0 {
		s.Compacted++
	}
	if p.Archived.LastUpload.After(s.LastUpload) {
		s.LastUpload = p.Archived.LastUpload
	}
}

func notChecked(partitions []*Partition, riskUnknown int, in scope) []string {
	if !in.cluster && !in.logDirs {
		return []string{"lag: give --bootstrap-server, or --log-dir on a broker"}
	}
	var elsewhere, stopped, inCluster int
	for _, p := range partitions {
		switch {
		case p.Live != nil:
			inCluster++
		case in.cluster || p.err != nil:
		case p.replica == nil:
			elsewhere++
		case !p.replica.State.Live:
			stopped++
		}
	}
	missed := []string{}
	if len(partitions) == 0 {
		missed = append(missed, "anything, since no partition was found: see --topics and --exclude")
	} else if in.cluster && inCluster == 0 {
		missed = append(missed, "lag, since the cluster shows none of these partitions")
	}
	if elsewhere > 0 {
		missed = append(missed, "the lag of "+human.Count(elsewhere, "partition")+" not on this broker: give --bootstrap-server")
	}
	if stopped > 0 {
		missed = append(missed, "newer records, since no broker runs on the log directory: give --bootstrap-server")
	}
	if riskUnknown > 0 {
		why := "which takes --bootstrap-server or a snapshot"
		if in.cluster {
			why = "for lack of topic configs or timestamps"
		}
		missed = append(missed, "the risk to "+human.Count(riskUnknown, "partition")+" from retention, "+why)
	}
	return missed
}
