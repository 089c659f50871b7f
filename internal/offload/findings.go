package offload

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

// Finding is something that a pass found in one partition, and that an operator should
// know. The offload command prints it, and the sidecar logs it.
type Finding struct {
	tier.PartitionID
	Level   slog.Level
	Message string
	// Attrs are the log's fields besides the topic and the partition.
	Attrs []any
	// Recurring says that every pass finds it again for as long as it is true.
	Recurring bool

	// detail is Attrs in words.
	detail string
	// incomplete gives the command exit status 3.
	incomplete bool
	// merged makes the command print one line for all partitions with this message.
	merged bool
}

func (f Finding) String() string { return f.subject() + ": " + f.Message }

func (f Finding) subject() string {
	if f.detail == "" {
		return f.PartitionID.String()
	}
	return fmt.Sprintf("%s (%s)", f.PartitionID, f.detail)
}

func offsets(from, to int64) string { return "offsets " + human.Offsets(from, to) }

// Findings returns what a pass found in a partition, apart from an error.
func Findings(p tier.PartitionReport) (findings []Finding) {
	add := func(level slog.Level, f Finding, message string) {
		f.PartitionID, f.Level, f.Message = p.PartitionID, level, message
		findings = append(findings, f)
	}
	if p.RolledBack {
		add(slog.LevelError, Finding{}, "the archive was rolled back or emptied: uploading again what the broker still has; run tierlog repair")
	}
	if p.Rescued {
		add(slog.LevelWarn, Finding{merged: true},
			"retention deleted records before they were archived, and they were rescued from the broker's disk: raise the topic's retention, or archive more often")
	}
	for _, gap := range p.NewGaps {
		add(slog.LevelError, Finding{Attrs: []any{"from", gap.From, "to", gap.To}, detail: offsets(gap.From, gap.To), incomplete: true},
			"new gap: offsets were deleted before they were archived; offload a replica that still has them")
	}
	if p.Superseded {
		add(slog.LevelWarn, Finding{}, "an unclean election, or a restore from a disk snapshot, superseded archived records; they are kept, and tierlog ls lists them")
	}
	if p.InDoubt > 0 {
		add(slog.LevelWarn, Finding{Attrs: []any{"transactions", p.InDoubt}, detail: human.Count(p.InDoubt, "transaction")},
			"transactions are in doubt, because no commit or abort marker was found, and are hidden from read_committed")
	}
	if p.BeganLate {
		add(slog.LevelError, Finding{Attrs: []any{"start", p.BeganAt}, detail: offsets(0, p.BeganAt), incomplete: true, merged: true},
			"records were never archived: the partition is newer than the archive, and the broker deleted them before tierlog first saw it; raise the topic's retention, or archive more often")
	} else if p.BeganAt > 0 {
		add(slog.LevelWarn, Finding{Attrs: []any{"start", p.BeganAt}, detail: fmt.Sprint("from offset ", p.BeganAt), merged: true},
			"the archive begins above offset 0: the broker deleted the older records before tierlog first saw the partition")
	}
	if p.Removed && !p.Deleted {
		add(slog.LevelWarn, Finding{Recurring: true, incomplete: true, merged: true},
			"nothing is archived, because prune --remove-history removed the topic id: --exclude the topic, or archive it under another prefix")
	}
	if p.Diverged {
		add(slog.LevelWarn, Finding{Recurring: true, incomplete: true},
			"some of this replica's records are not archived, because their offsets were pruned or belong to a later leader's records: archive the leader; if this is the leader, as after a disk was replaced or restored, archive it under another prefix")
	}
	if p.AtRisk {
		add(slog.LevelWarn, Finding{Recurring: true, merged: true},
			"retention could soon delete records in the active segment, which --max-lag off does not archive: set --max-lag (0s archives it at once), or raise the topic's retention")
	}
	return findings
}

// DeletedReplica returns the finding for a replica that was deleted before it was fully archived.
func DeletedReplica(d tier.DeletedReplica) Finding {
	f := Finding{
		PartitionID: d.PartitionID, Attrs: []any{"topicId", d.TopicID, "from", d.From, "to", d.To}, Recurring: true,
		Level: slog.LevelWarn, Message: "a replica was deleted or truncated before all its records were archived: they are lost, unless another broker has them",
		detail: offsets(d.From, d.To) + " of topic id " + d.TopicID, incomplete: true,
	}
	if d.TopicDeleted {
		f.Level, f.Message = slog.LevelError, "records are lost: the topic was deleted before they were archived"
	}
	return f
}

// unfinished returns the findings that only a single pass reports, since a sidecar
// tries the partition again in its next pass.
func unfinished(p tier.PartitionReport) (findings []Finding) {
	add := func(message, detail string, merged bool) {
		findings = append(findings, Finding{PartitionID: p.PartitionID, Message: message, detail: detail, incomplete: true, merged: merged})
	}
	if past := p.PastWatermark; past.From < past.To {
		add("records past the last high watermark that the broker checkpointed are not archived: start the broker, and run this again", offsets(past.From, past.To), false)
	}
	if p.HighWatermark < 0 && p.LagOffsets > 0 && p.Waiting != "" && !p.Deleted {
		add("records are not archived, because the broker has not checkpointed their high watermark: run this again while the broker runs", "", true)
	}
	if p.Err != nil {
		add(exit.Explain(p.Err).Error(), "", errors.Is(p.Err, cluster.ErrMayNotRead))
	}
	return findings
}
