package status

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
)

// ProblemKind names one way in which an archive is not healthy.
type ProblemKind string

// The kinds of problem. Unlisted is of a log directory, a topic or a snapshot, and the others of a partition.
const (
	AtRisk        ProblemKind = "at-risk"
	HasGap        ProblemKind = "gap"
	Unreadable    ProblemKind = "unreadable"
	Unlisted      ProblemKind = "unlisted"
	Diverged      ProblemKind = "diverged"
	NeverArchived ProblemKind = "never-archived"
	BeginsLate    ProblemKind = "begins-late"
	Lagging       ProblemKind = "lagging"
)

// rank is lowest for the worst kind. A loss that can still be prevented comes before one that has happened.
func (k ProblemKind) rank() int {
	return slices.Index([]ProblemKind{AtRisk, HasGap, Unreadable, Unlisted, Diverged, NeverArchived, BeginsLate, Lagging}, k)
}

// Problem is all the cases of one kind.
type Problem struct {
	Kind  ProblemKind `json:"kind"`
	Count int         `json:"count"`
	// Worst are the first few cases.
	Worst []Case `json:"worst"`
}

// Case is one instance of a problem.
type Case struct {
	// Partition is a name such as orders-0. It and Topic are empty for Unlisted.
	Partition string `json:"partition,omitempty"`
	Topic     string `json:"topic,omitempty"`
	Detail    string `json:"detail,omitempty"`

	kind ProblemKind
	// severity orders the cases of one kind, greatest first.
	severity int64
}

// cases returns a partition's problems, worst first.
func (p *Partition) cases(r risk, lagLimit time.Duration, now time.Time) (cases []Case) {
	add := func(kind ProblemKind, severity int64, detail string) {
		cases = append(cases, Case{Partition: p.String(), Topic: p.Topic, Detail: detail, kind: kind, severity: severity})
	}
	if r.soon {
		add(AtRisk, -int64(r.left), When(r.left))
	}
	if gaps := p.Gaps(); len(gaps) > 0 {
		detail := "offsets " + human.Ranges(gaps)
		if p.PendingGap != nil {
			detail += "; a replica may still have some"
		}
		add(HasGap, p.gapOffsets(), detail)
	}
	if p.err != nil {
		add(Unreadable, 0, exit.Explain(p.err).Error())
	}
	if p.DivergedAt != nil {
		add(Diverged, 0, fmt.Sprint("from offset ", *p.DivergedAt))
	}
	if p.Missing || p.Archived == nil && p.err == nil {
		add(NeverArchived, 0, "")
	}
	if before := p.BeforeArchive; before != nil {
		add(BeginsLate, before.To-before.From, "offsets "+human.Offsets(before.From, before.To))
	}
	if p.Archived != nil && p.isWaiting() {
		if waited := p.waited(now); waited > lagLimit {
			add(Lagging, int64(waited), "for "+human.Age(waited.Round(time.Second)))
		}
	}
	return cases
}

func (p *Partition) gapOffsets() (offsets int64) {
	for _, gap := range p.Gaps() {
		offsets += gap.To - gap.From
	}
	return offsets
}

// When words the time that is left before a loss.
func When(left time.Duration) string {
	if left < time.Second {
		return "now"
	}
	return "in " + human.Age(left.Truncate(time.Second))
}

// groupByKind reorders cases.
func groupByKind(cases []Case) []Problem {
	const mostCases = 5
	slices.SortStableFunc(cases, func(a, b Case) int {
		return cmp.Or(cmp.Compare(a.kind.rank(), b.kind.rank()), cmp.Compare(b.severity, a.severity))
	})
	problems := []Problem{}
	for i, c := range cases {
		if i == 0 || c.kind != cases[i-1].kind {
			problems = append(problems, Problem{Kind: c.kind})
		}
		problem := &problems[len(problems)-1]
		problem.Count++
		if problem.Count <= mostCases {
			problem.Worst = append(problem.Worst, c)
		}
	}
	return problems
}

// WorstFirst returns a copy of partitions in the order of their worst problems, with the healthy ones last.
func WorstFirst(partitions []*Partition) []*Partition {
	rank := func(p *Partition) int {
		if len(p.Problems) == 0 {
			return math.MaxInt
		}
		return p.Problems[0].rank()
	}
	sorted := slices.Clone(partitions)
	slices.SortStableFunc(sorted, func(a, b *Partition) int { return cmp.Compare(rank(a), rank(b)) })
	return sorted
}
