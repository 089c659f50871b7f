package bucketio

import "hash/crc32"

// Summed is the body of a Put that knows its own checksums, so that a driver
// need not read it to compute them.
type Summed interface {
	// CRC32C covers [from, to). Each is a multiple of bucket.ReadUnit, or the size.
	CRC32C(from, to int64) uint32
}

// JoinCRC32C returns the CRC32C of two pieces from their CRCs and the second one's size.
//
// A CRC is the remainder of a polynomial, so the first is multiplied by x to the
// power of the bits that follow it. The bits are reversed: x⁰ is the top bit.
func JoinCRC32C(first, second uint32, size int64) uint32 {
	for power := uint32(1) << (31 - 8); size > 0; size, power = size>>1, multiply(power, power) {
		if size&1 == 1 {
			first = multiply(first, power)
		}
	}
	return first ^ second
}

// Joiner is JoinCRC32C in two multiplications, once it has seen some sizes. Its zero value is ready to use.
type Joiner struct {
	// powers has the factors for the low and the high nine bits of a size, or 0 until they are needed.
	powers *[2][512]uint32
}

// Join is for a second piece of less than 256 KiB.
func (j *Joiner) Join(first, second uint32, size int) uint32 {
	if j.powers == nil {
		j.powers = new([2][512]uint32)
	}
	for half := range j.powers {
		bits := size >> (9 * half) % 512
		power := &j.powers[half][bits]
		if *power == 0 {
			*power = JoinCRC32C(1<<31, 0, int64(bits)<<(9*half))
		}
		first = multiply(first, *power)
	}
	return first ^ second
}

func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a, b = a<<1, b>>1^-(b&1)&crc32.Castagnoli {
		product ^= -(a >> 31) & b
	}
	return product
}
