package tier

import (
	"context"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/fetch"
	"github.com/tierlog/tierlog/tier/internal/join"
)

// Join reads a partition's archive and a replica of the same topic id as one log.
// Offsets that the replica has deleted and the archive lacks read as a gap.
func Join(archived *Partition, local record.Reader) record.Reader {
	return &join.Reader{Local: local, Archive: func(context.Context) (*fetch.Reader, error) { return archived.reader, nil }}
}
