/* A panic aborts and the symbols are stripped, so nothing reads the unwind tables. They are a twelfth of the
 * program, and no option of the compiler removes them once the standard library has been inlined. */
SECTIONS { /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table*) } } INSERT AFTER .text;
