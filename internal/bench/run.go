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
	"github.com/tierlog/tierlog/internal/exit"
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

// Run measures under a new prefix of the archive, passes the results to report, and
// then removes that prefix.
func (c Command) Run(ctx context.Context, settings config.Settings, report func([]Row) error) error {
	switch {
	case c.Size < 4<<20 || c.Size > 64<<30:
		return exit.Usagef("--size must be from 4MiB to 64GiB")
	case c.Rounds%2 == 0:
		return exit.Usagef("--rounds must be odd, so that one round is the median")
	case c.SegmentBytes < 1<<20 || c.SegmentBytes > 1<<30:
		return exit.Usagef("--segment-bytes must be from 1MiB to 1GiB")
	}
	place, err := config.ParseLocation(settings.Archive)
	if err != nil {
		return err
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
	c.Bucket, err = settings.OpenBucket(ctx)
	if err != nil {
		return err
	}
	c.Raw = direct{c.Bucket}
	if place.Dir == "" {
		c.Raw, err = NewSDK(ctx, settings.S3)
	}
	if err != nil {
		return err
	}
	if err := c.check(ctx); err != nil {
		return fmt.Errorf("%s: %w", settings.Archive, err)
	}
	c.Say("Working in %s.", settings.Archive)
	rows, err := c.measure(ctx)
	if err == nil {
		err = report(rows)
	}
	cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if clearErr := c.Clear(cleanup); clearErr != nil {
		c.Say("Objects may be left in %s: delete that prefix.", settings.Archive)
		return errors.Join(err, clearErr)
	}
	return err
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
	return append([]Row{offload, scan}, points...), err
}
