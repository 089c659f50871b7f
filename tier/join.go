package tier

import (
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/join"
)

// Join reads a partition's archive and a replica of the same topic id as one log.
// Offsets that the replica has deleted and the archive lacks read as a gap.
//
// If an unclean election has left the two with different records, and local is from
// logdir or engine, the history with the later leader epoch is read from the fork
// on. A cursor that has already passed the fork fails, with an error that matches
// record.ErrOutOfRange or logdir.ErrChanged.
func Join(archived *Partition, local record.Reader) record.Reader {
	return join.WithReplica(local, archived.reader)
}
