package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
)

// maxHeaders bounds the headers of one batch: two stored bytes decode to a Header of
// forty bytes, so MaxInflatedSize alone would allow gigabytes.
const maxHeaders = 1 << 22

// Record is one Kafka record. A nil Key or Value is null, which is not the same
// as empty: a null value is a tombstone.
type Record struct {
	Offset int64
	// Timestamp is in milliseconds since the epoch, or NoTimestamp.
	Timestamp int64
	Key       []byte
	Value     []byte
	Headers   []Header
}

// Header is a record's header. Keys may repeat, and a nil Value is null.
type Header struct {
	Key   string
	Value []byte
}

// Records yields the batch's records, which are valid as long as the batch is.
// To read many batches use a Decoder.
func (b Batch) Records() iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) { new(Decoder).Records(b)(yield) }
}

// Decoder decodes batches, and keeps its buffers and decompressors between
// them. The zero value is ready to use, by one goroutine at a time.
type Decoder struct {
	inflater inflater
	headers  []Header
}

// Records yields the records of b, control records included. They are valid as
// long as b is, and until the decoder's next use. An error ends the sequence; it
// names the batch's offset and matches ErrCorrupt or ErrTooLarge.
func (d *Decoder) Records(b Batch) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		if err := d.decode(b, yield); err != nil {
			yield(Record{}, err)
		}
	}
}

func (d *Decoder) decode(b Batch, yield func(Record, error) bool) error {
	if len(b) < HeaderSize {
		return damagef("a batch of %d bytes is less than a header", len(b))
	}
	if b.Count() == 0 {
		return nil
	}
	body, err := d.inflater.inflate(b.Codec(), b[HeaderSize:], MaxInflatedSize)
	if errors.Is(err, ErrTooLarge) {
		return fmt.Errorf("%w: the one at offset %d inflates past the limit of %d MiB", err, b.BaseOffset(), MaxInflatedSize>>20)
	}
	if err != nil {
		// Only the text is kept: a decompressor's io.EOF must not be mistaken for the end of the log.
		return damagef("the batch at offset %d is not valid %v: %s", b.BaseOffset(), b.Codec(), err.Error())
	}

	d.headers = d.headers[:0]
	rest := fields{b: body}
	next := b.BaseOffset()
	for i := range b.Count() {
		f := fields{b: rest.bytes()}
		var r Record
		if err := d.decodeRecord(b, &f, &r); err != nil {
			return err
		}
		if f.bad || len(f.b) > 0 || r.Offset < next || r.Offset > b.LastOffset() {
			return damagef("record %d of the batch at offset %d is malformed", i, b.BaseOffset())
		}
		next = r.Offset + 1
		if !yield(r, nil) {
			return nil
		}
	}
	if len(rest.b) > 0 {
		return damagef("the batch at offset %d has %d bytes after its last record", b.BaseOffset(), len(rest.b))
	}
	return nil
}

// decodeRecord leaves f.bad set if the record is malformed.
func (d *Decoder) decodeRecord(b Batch, f *fields, r *Record) error {
	f.take(1) // attributes, which Kafka does not use
	r.Timestamp = b.BaseTimestamp() + f.varint()
	if b.LogAppendTime() {
		r.Timestamp = b.MaxTimestamp()
	}
	r.Offset = b.BaseOffset() + f.varint()
	r.Key = f.bytes()
	r.Value = f.bytes()

	count, start := f.varint(), len(d.headers)
	switch {
	case count == 0:
		return nil
	case count < 0 || count > int64(len(f.b)/2):
		f.bad = true
		return nil
	case count > int64(maxHeaders-start):
		return fmt.Errorf("%w: the one at offset %d has more than %d headers", ErrTooLarge, b.BaseOffset(), maxHeaders)
	}
	for ; count > 0 && !f.bad; count-- {
		d.headers = append(d.headers, Header{Key: d.headerKey(f.take(f.varint())), Value: f.bytes()})
	}
	r.Headers = d.headers[start:len(d.headers):len(d.headers)]
	return nil
}

// headerKey avoids an allocation if the last batch had the same key in this place,
// as it has when every record carries the same headers.
func (d *Decoder) headerKey(key []byte) string {
	if old := d.headers[len(d.headers):cap(d.headers)]; len(old) > 0 && old[0].Key == string(key) {
		return old[0].Key
	}
	return string(key)
}

// fields consumes a record's fields. A read that does not fit sets bad and
// returns zero, so that a caller checks once, at the end.
type fields struct {
	b   []byte
	bad bool
}

func (f *fields) varint() int64 {
	v, n := binary.Varint(f.b)
	if n <= 0 {
		f.bad = true
		return 0
	}
	f.b = f.b[n:]
	return v
}

func (f *fields) take(n int64) []byte {
	if f.bad || n < 0 || n > int64(len(f.b)) {
		f.bad = true
		return nil
	}
	out := f.b[:n:n]
	f.b = f.b[n:]
	return out
}

// bytes reads a length and that many bytes. A length of -1 is null.
func (f *fields) bytes() []byte {
	n := f.varint()
	if n == -1 {
		return nil
	}
	return f.take(n)
}
