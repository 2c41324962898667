//! The `hybrid-sql` command.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    hybrid_source_sql::main(hybrid_source_sql::Session::new())
}
