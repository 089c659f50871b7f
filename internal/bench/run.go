package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/tierlog/tierlog/config"
)

// cleanupTimeout bounds the removal of the objects, which continues after an interrupt.
const cleanupTimeout = 5 * time.Minute

// Command is one run of "tierlog bench".
type Command struct {
	Suite
	// Size is the bytes of each transfer, in segments of SegmentBytes.
	Size, SegmentBytes int64
	// Say prints progress and warnings.
	Say func(format string, args ...any)
}

// Run measures under a new prefix of the archive, and then removes that prefix.
// If only the removal fails, it returns both the rows and the error.
func (c Command) Run(ctx context.Context, settings config.Settings) ([]Row, error) {
	place, err := config.ParseLocation(settings.Archive)
	if err != nil {
		return nil, err
	}
	name := "bench-" + strings.ToLower(rand.Text())
	if place.Dir != "" {
		settings.Archive = filepath.Join(place.Dir, name)
		defer func() { _ = os.RemoveAll(settings.Archive) }() // the emptied directories
	} else {
		settings.S3.Bucket, settings.S3.Prefix = place.Bucket, strings.Trim(place.Prefix, "/")+"/"+name
		settings.Archive = settings.S3.String()
	}
	c.Archive = settings.Options
	if c.Bucket, err = settings.OpenBucket(ctx); err != nil {
		return nil, err
	}
	if place.Dir != "" {
		c.Raw = direct{c.Bucket}
	} else if c.Raw, err = NewSDK(ctx, settings.S3); err != nil {
		return nil, err
	}
	if err := c.check(ctx); err != nil {
		return nil, fmt.Errorf("%s: %w", settings.Archive, err)
	}
	c.Say("Working in %s.", settings.Archive)
	rows, err := c.measure(ctx)
	cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if clearErr := c.Clear(cleanup); clearErr != nil {
		c.Say("Objects may be left in %s: delete that prefix.", settings.Archive)
		return rows, errors.Join(err, clearErr)
	}
	return rows, err
}

func (c Command) measure(ctx context.Context) ([]Row, error) {
	dir, err := os.MkdirTemp("", "tierlog-bench")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	workload, err := NewWorkload()
	if err != nil {
		return nil, err
	}
	if err := workload.WriteLog(ctx, dir, 0, c.Size, c.SegmentBytes); err != nil {
		return nil, fmt.Errorf("%w; lower --size, or set TMPDIR to a disk with room for it", err)
	}
	c.Say("Offloading...")
	offload, err := c.Offload(ctx, dir)
	if err != nil {
		return nil, err
	}
	if err := c.Fill(ctx, dir); err != nil {
		return nil, err
	}
	c.Say("Reading...")
	scan, err := c.Scan(ctx)
	if err != nil {
		return nil, err
	}
	points, err := c.PointReads(ctx)
	if err != nil {
		return nil, err
	}
	return append([]Row{offload, scan}, points...), nil
}
