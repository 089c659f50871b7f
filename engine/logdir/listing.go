package logdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tierlog/tierlog/engine/internal/segment"
)

// maxListings bounds one search for two listings in a row that agree.
const maxListings = 5

// listing is what the file names in a partition's directory show.
type listing struct {
	bases    []int64 // of the .log files, in order
	cleaning bool
	swap     string // the name of a .log.swap file
}

func parseListing(names []string) listing {
	var (
		l       listing
		deleted []int64
	)
	for _, name := range names {
		base, suffix, ok := segment.ParseFileName(name)
		switch {
		case !ok:
		case suffix == segment.Log:
			l.bases = append(l.bases, base)
		case suffix == segment.Log+segment.Deleted:
			deleted = append(deleted, base)
		case suffix == segment.Log+segment.Swap:
			l.swap, l.cleaning = name, true
		case strings.HasSuffix(suffix, segment.Cleaned), strings.HasSuffix(suffix, segment.Swap):
			l.cleaning = true
		}
	}
	slices.Sort(l.bases)
	// The cleaner gives a new segment the name of the first that it replaces.
	for _, base := range deleted {
		if _, replaced := slices.BinarySearch(l.bases, base); replaced {
			l.cleaning = true
		}
	}
	return l
}

// list lists the directory until two listings in a row agree: reading a directory is not atomic,
// and can miss a file that is renamed meanwhile.
func (p *Partition) list() (listing, error) {
	var previous listing
	for i := range maxListings {
		names, err := p.readDir(p.path)
		if err != nil {
			return listing{}, err
		}
		l := parseListing(names)
		if l.swap != "" {
			return listing{}, fmt.Errorf("%w: %s is about to replace other segments; if its broker has crashed, start it to finish that",
				ErrChanged, filepath.Join(p.path, l.swap))
		}
		l.cleaning = l.cleaning || previous.cleaning
		if i > 0 && slices.Equal(l.bases, previous.bases) {
			return l, nil
		}
		previous = l
	}
	return listing{}, fmt.Errorf("%w: the segments of %s keep changing", ErrChanged, p.path)
}

// readSegments fills in the segments and what their names show.
func (p *Partition) readSegments(state *State) error {
	l, err := p.list()
	if err != nil {
		return err
	}
	state.Cleaning, state.Segments = l.cleaning, make([]SegmentInfo, len(l.bases))
	if len(l.bases) > 0 {
		state.LogStart = max(state.LogStart, l.bases[0])
	}
	for i, base := range l.bases {
		path := p.segmentPath(base, segment.Log)
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) {
			// This must not match fs.ErrNotExist, which says that the replica is gone.
			return fmt.Errorf("%w: %s was listed, but is not there", ErrChanged, path)
		}
		if err != nil {
			return err
		}
		state.Segments[i] = SegmentInfo{BaseOffset: base, Size: info.Size(), ModTime: info.ModTime()}
	}
	return nil
}
