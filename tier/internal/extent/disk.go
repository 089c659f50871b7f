package extent

import (
	"context"
	"fmt"

	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// readStored is download, but takes from o.Disk the blocks that it has at either end of the range, and
// keeps the others there. It keeps their stored bytes, so what is encrypted in the archive is so on the disk.
func (o Object) readStored(ctx context.Context, first, count int, storedCRC func(block int) uint32, buffer func(i int) []byte, accept func(i int) error) (done int, _ error) {
	if o.Disk == nil {
		return o.download(ctx, first, count, buffer, accept)
	}
	key := func(i int) string { return fmt.Sprintf("%s#%d#%x", o.Key, first+i, storedCRC(first+i)) }
	acceptAndKeep := func(i int) error {
		// accept may decrypt a frame in place, so that is checked and kept first.
		if o.packed && manifest.Checksum(buffer(i)) == storedCRC(first+i) {
			o.Disk.Put(ctx, key(i), buffer(i))
		}
		err := accept(i)
		if err == nil && !o.packed {
			o.Disk.Put(ctx, key(i), buffer(i))
		}
		return err
	}
	for done < count {
		if o.Disk.Get(ctx, key(done), buffer(done)) {
			if err := accept(done); err != nil {
				return done, err
			}
			done++
			continue
		}
		from, to := done, count
		for to > from+1 && o.Disk.Has(key(to-1)) {
			to--
		}
		n, err := o.download(ctx, first+from, to-from, func(i int) []byte { return buffer(from + i) }, func(i int) error { return acceptAndKeep(from + i) })
		done += n
		if err != nil {
			return done, err
		}
	}
	return done, nil
}
